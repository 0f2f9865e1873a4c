"""Ridge regression for the last linear layer of any module.

In that layer's weights B and bias c, a forecast is shift + scale * (hB + c), where shift and scale
invert the window's normalisation. The update that minimises

    sum scale^2 |residual / scale - h dB - dc|^2 + alpha |dB|^2

is one weighted ridge solve. Autograd finds `scale` and maps the residuals back to the layer's
output layout, so a module need not declare the operations that follow the layer.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from ulmus.deep.dataset import InputBatch, WindowDataset
from ulmus.messages import InputError
from ulmus.ridge import Moments, Readout, TrainingBlock, eigendecompose_moments

# Alphas are relative to the mean eigenvalue of the Gram matrix.
DEFAULT_ALPHA = 0.1
_ALPHA_GRID = 10 ** np.arange(-5, 2.1, 0.5)
_MAX_WINDOWS = 2**16
_MAX_PER_OUTPUT_COST = 2**13  # n_outputs * n_inputs**2 up to which each output is solved separately


def find_last_linear(module: nn.Module, dataset: WindowDataset) -> nn.Linear:
    """Return the last `nn.Linear` that a forward pass calls."""
    called: list[nn.Module] = []
    layers = [layer for layer in module.modules() if type(layer).forward is nn.Linear.forward]
    hooks = [m.register_forward_hook(lambda layer, *_: called.append(layer)) for m in layers]
    with torch.no_grad():
        module.eval()(dataset.get_inputs(next(dataset.iter_batches())[:1]))
    for hook in hooks:
        hook.remove()
    if not called or called[-1].bias is None:
        raise InputError(
            "no_linear_output_layer",
            "{@closed_form} requires a module whose last torch.nn.Linear has a bias, and this "
            "module has none. Set {@closed_form=}.",
            closed_form=None,
        )
    return called[-1]  # type: ignore[return-value]


def solve_layer(
    module: nn.Module,
    layer: nn.Linear,
    training: WindowDataset,
    validation: WindowDataset | None,
    alpha: float,
) -> float:
    """Update `layer` in place, and return the alpha used: the best on `validation`, or `alpha`."""
    groups = [slice(None)]
    if layer.out_features * layer.in_features**2 <= _MAX_PER_OUTPUT_COST:
        groups = [slice(j, j + 1) for j in range(layer.out_features)]
    training_moments = _accumulate_moments(module, layer, groups, training)
    spectra = {j: eigendecompose_moments(moments) for j, moments in training_moments.items()}

    def fit_readout(j: int, relative_alpha: float) -> Readout:
        mean_eigenvalue = float(spectra[j].eigenvalues.mean()) or 1.0
        min_alpha = 10 * spectra[j].moments.rounding_error
        return Readout.from_factorisation(
            spectra[j], max(relative_alpha * mean_eigenvalue, min_alpha)
        )

    if validation:
        moments = _accumulate_moments(module, layer, groups, validation)

        def compute_validation_error(candidate: float) -> float:
            readouts = ((j, fit_readout(j, candidate)) for j in moments if j in spectra)
            return sum(moments[j].compute_squared_error(r.coef, r.intercept) for j, r in readouts)

        alpha = float(min(_ALPHA_GRID, key=compute_validation_error))
    with torch.no_grad():
        for j in spectra:
            readout = fit_readout(j, alpha)
            layer.weight[groups[j]] += torch.from_numpy(readout.coef.T).to(layer.weight)
            layer.bias[groups[j]] += torch.from_numpy(readout.intercept).to(layer.bias)
    return alpha


def _accumulate_moments(
    module: nn.Module, layer: nn.Linear, groups: list[slice], dataset: WindowDataset
) -> dict[int, Moments]:
    """Return the moments of each group of outputs that has an observed target, by group index."""
    totals: dict[int, Moments] = {}
    for indices in dataset.iter_batches(_MAX_WINDOWS):
        features, scale, scaled_residual = _linearise_layer(
            module, layer, dataset.get_inputs(indices), dataset.get_targets(indices)
        )
        is_finite = (features.sum(-1) + scaled_residual.sum(-1)).isfinite()
        for j, group in enumerate(groups):
            # A missing target has scale 0. Using the row's largest scale prevents overshooting.
            weight = scale[:, group].abs().amax(-1).double().square()
            if (mask := is_finite & (weight > 0)).any():
                targets = scaled_residual[mask, group] / weight[mask, None]
                arrays = (x.cpu().numpy() for x in (features[mask], targets, weight[mask]))
                moments = Moments.from_block(TrainingBlock(*arrays))
                totals[j] = totals[j] + moments if j in totals else moments
    return totals


def _linearise_layer(
    module: nn.Module, layer: nn.Linear, inputs: InputBatch, targets: Tensor
) -> list[Tensor]:
    """Return the layer's inputs (n, p), then scale and scale * residual (n, k), 0 if missing."""
    features: list[Tensor] = []
    outputs: list[Tensor] = []

    def record_call(_: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
        features.append(arguments[0].detach())
        outputs.append(output.detach().requires_grad_())  # a leaf, so that autograd stops here
        return outputs[-1].clone()

    parameters = {name: parameter.detach() for name, parameter in module.named_parameters()}
    with layer.register_forward_hook(record_call):
        forecasts = functional_call(module.eval(), parameters, (inputs,))
    is_observed = ~targets.isnan()
    residuals = torch.where(is_observed, targets - forecasts.detach(), 0)
    scales = torch.autograd.grad(forecasts, outputs, is_observed.float(), retain_graph=True)
    scaled_residuals = torch.autograd.grad(forecasts, outputs, residuals)
    return [
        torch.cat([tensor.reshape(-1, tensor.shape[-1]) for tensor in tensors])
        for tensors in (features, scales, scaled_residuals)
    ]
