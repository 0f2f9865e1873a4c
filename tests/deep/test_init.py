import numpy as np
import pytest
import torch
from torch import nn

from ulmus import CAWI
from ulmus.deep import init
from ulmus.messages import InputError

GAUSSIAN = CAWI("gaussian", "normal", shrinkage=0)


def make_generator(seed=0):
    return torch.Generator().manual_seed(seed)


def test_cawi_weights_match_input_correlation():
    a, b, noise = torch.randn(3, 20, 25, generator=make_generator())
    inputs = torch.stack([a, -a + 0.3 * noise, b], dim=-1)
    layer = nn.Linear(3, 2000)
    assert init.cawi_(layer.weight, inputs, GAUSSIAN, generator=make_generator()) is layer.weight
    expected = torch.corrcoef(inputs.flatten(0, 1).T)
    torch.testing.assert_close(torch.corrcoef(layer.weight.T), expected, atol=0.06, rtol=0)
    assert layer.weight.requires_grad and not hasattr(GAUSSIAN, "copula_")


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Linear(6, 40, bias=False), (200, 6)),
        (nn.Conv1d(2, 40, 3, bias=False), (20, 2, 12)),
        (nn.Conv2d(2, 40, (2, 3), bias=False), (6, 2, 7, 8)),
    ],
)
def test_cawi_gain_sets_output_rms(layer, shape):
    inputs = torch.randn(shape, generator=make_generator()).cumsum(-1)
    inputs[:, 0] *= 9  # unequal scales expose a wrong input order
    init.cawi_(layer.weight, inputs, GAUSSIAN, gain=2.0, generator=make_generator())
    assert layer(inputs).square().mean().sqrt().item() == pytest.approx(2.0, rel=1e-4)


def test_cawi_without_gain_keeps_marginal_for_grouped_convolution():
    layer = nn.Conv1d(4, 100, 3, groups=2)
    inputs = torch.randn(9, 4, 8, generator=make_generator())
    init.cawi_(layer.weight, inputs.numpy(), CAWI("clayton"), gain=None)
    assert 0.95 < layer.weight.abs().max() <= 1


def test_rewire_permutes_and_balances_convolution_weights():
    weight = torch.randn(64, 8, 3, 3, generator=make_generator())
    rewired = init.rewire_(weight.clone(), generator=make_generator())
    assert torch.equal(rewired.flatten().sort().values, weight.flatten().sort().values)
    assert rewired.sum((1, 2, 3)).var() < 0.5 * weight.sum((1, 2, 3)).var()


def test_stabilise_keeps_most_balanced_draw():
    generator = make_generator()
    draws = [nn.init.normal_(torch.empty(5, 4), generator=generator) for _ in range(9)]
    best_index = np.argmin(
        [draw.sum(0).var(correction=0) + draw.sum(1).var(correction=0) for draw in draws]
    )
    selected = init.stabilise_(torch.empty(5, 4), nn.init.normal_, 9, generator=make_generator())
    assert torch.equal(selected, draws[best_index])


def test_initialiser_defaults_to_global_generator():
    def rewire_with_seed(seed):
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            return init.rewire_(torch.arange(36.0).reshape(6, 6))

    assert torch.equal(rewire_with_seed(0), rewire_with_seed(0))
    assert not torch.equal(rewire_with_seed(0), rewire_with_seed(1))


LAYER = nn.Linear(2, 2)


@pytest.mark.parametrize(
    ("call", "argument"),
    [
        (lambda: init.rewire_(LAYER), {"tensor": LAYER}),
        (lambda: init.stabilise_(LAYER), {"tensor": LAYER}),
        (lambda: init.stabilise_(torch.ones(3)), {"tensor.shape": (3,)}),
        (lambda: init.cawi_(torch.ones(3, 4), torch.ones(9, 5)), {"inputs.shape": (9, 5)}),
        (lambda: init.cawi_(torch.ones(3, 2, 5), torch.ones(9, 2, 4)), {"inputs.shape": (9, 2, 4)}),
        (lambda: init.cawi_(torch.ones(3, 4), torch.ones(9, 4), "t"), {"cawi": "t"}),
    ],
)
def test_initialiser_rejects_invalid_argument(call, argument):
    with pytest.raises(InputError) as error:
        call()
    assert error.value.code == "invalid_parameter"
    assert error.value.values["argument"].values == argument
