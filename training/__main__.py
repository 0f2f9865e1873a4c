"""Train the prior on generated series, and write its weights: `python -m training OUTPUT`."""

import argparse
import time
from collections import deque
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from training.examples import generate_examples
from ulmus.forecast.prior import inputs
from ulmus.forecast.prior.network import MEDIAN_INDEX, PROBABILITIES, apply_network, estimate_means

ORIGIN_WIDTH = 160
STEP_WIDTH = 96
HIDDEN_WIDTH = 64
LAYERS = {  # name: (inputs, outputs, initial gain)
    "origin_1": (inputs.N_ORIGIN_INPUTS, ORIGIN_WIDTH, 1.0),
    "origin_2": (ORIGIN_WIDTH, ORIGIN_WIDTH, 0.5),
    "origin_3": (ORIGIN_WIDTH, STEP_WIDTH, 0.7),
    "origin_mixture": (ORIGIN_WIDTH, inputs.N_CANDIDATES, 0.0),
    "step": (inputs.N_STEP_INPUTS, STEP_WIDTH, 0.7),
    "hidden_1": (STEP_WIDTH, STEP_WIDTH, 0.5),
    "hidden_2": (STEP_WIDTH, HIDDEN_WIDTH, 1.0),
    "mixture": (HIDDEN_WIDTH, inputs.N_CANDIDATES, 0.0),
    "gates": (HIDDEN_WIDTH, inputs.N_CORRECTIONS, 0.0),
    "gaps": (HIDDEN_WIDTH, len(PROBABILITIES) - 1, 0.0),
    "skew": (HIDDEN_WIDTH, 1, 0.0),
}
ORIGINS_PER_BATCH = 1024
ORIGINS_PER_ROUND = 60_000  # newly generated
REPLAYED_ROUNDS = 24  # generating an example costs more than training on it, so each is reused
BATCHES_PER_ROUND = 160
WEIGHT_DECAY = 0.03
MOMENTUM = 0.9


class Stage(NamedTuple):
    seed: int
    n_rounds: int
    learning_rate: float
    far_fraction: float  # of the origins, whose horizon may be longer than their history


STAGES = (Stage(0, 60, 4e-3, 0.0), Stage(1, 16, 1.2e-3, 0.15))

type Tensors = dict[str, torch.Tensor]


def initialise_weights() -> Tensors:
    weights = {}
    for name, (n_inputs, n_outputs, gain) in LAYERS.items():
        weights[name] = torch.randn(n_inputs, n_outputs) * gain / n_inputs**0.5
        weights[f"{name}_bias"] = torch.zeros(n_outputs)
    weights["gaps_bias"] -= 1
    return weights


def compute_loss(weights: Tensors, batch: Tensors) -> torch.Tensor:
    """Return the pinball loss relative to the predicted spread, so that all series count alike."""
    names = ("by_origin", "by_step", "candidates", "corrections")
    hidden, quantiles = apply_network(weights, *(batch[name] for name in names), torch)
    errors = batch["targets"][..., None] - quantiles
    probabilities = torch.asarray(PROBABILITIES, dtype=torch.float32)
    losses = torch.maximum(probabilities * errors, (probabilities - 1) * errors)
    losses = losses.mean(-1) + 0.2 * losses[..., MEDIAN_INDEX]
    spreads = (quantiles[..., -1] - quantiles[..., 0]).detach() / 4
    loss = (losses / (0.7 * spreads + 0.3 * spreads.mean(1, keepdim=True) + 0.1)).mean()
    # The mean's errors have heavy tails, so their gradients train no layer but its own.
    means = estimate_means(weights, hidden.detach(), quantiles.detach(), torch)
    errors = (batch["targets"] - means) / (spreads + 0.5)
    return loss + 1e-3 * torch.nn.functional.huber_loss(errors, torch.zeros_like(errors), delta=40)


def orthogonalise_matrix(matrix: torch.Tensor) -> torch.Tensor:
    """Move the singular values towards 1 by Newton-Schulz steps, as in Muon (Jordan et al.)."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise_matrix(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-9)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix


def train_stage(weights: Tensors, stage: Stage) -> None:
    """Train with Muon on the wide matrices, and with Adam on the biases and narrow outputs."""
    rng = np.random.default_rng(stage.seed)
    momenta = {name: torch.zeros_like(weights[name]) for name in LAYERS if LAYERS[name][1] > 32}
    adam = torch.optim.Adam([values for name, values in weights.items() if name not in momenta])
    rounds: deque[Tensors] = deque(maxlen=REPLAYED_ROUNDS)
    started = time.process_time()
    n_steps = stage.n_rounds * BATCHES_PER_ROUND
    for index in range(stage.n_rounds):
        examples = generate_examples(
            stage.seed * 1_000_000 + index, ORIGINS_PER_ROUND, stage.far_fraction
        )
        rounds.append({name: torch.from_numpy(values) for name, values in examples.items()})
        losses = []
        for step in range(index * BATCHES_PER_ROUND, (index + 1) * BATCHES_PER_ROUND):
            source = rounds[rng.integers(len(rounds))]
            rows = torch.from_numpy(rng.integers(len(source["targets"]), size=ORIGINS_PER_BATCH))
            loss = compute_loss(
                weights, {name: each[rows].float() for name, each in source.items()}
            )
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights.values(), 0.1)
            rate = stage.learning_rate * min((step + 1) / 30, 1, (1 - step / n_steps) / 0.7)
            adam.param_groups[0]["lr"] = rate / 2
            adam.step()
            with torch.no_grad():
                for name, momentum in momenta.items():
                    gradient = weights[name].grad
                    momentum.mul_(MOMENTUM).add_(gradient)
                    update = orthogonalise_matrix(gradient + MOMENTUM * momentum)
                    update *= 0.2 * max(update.shape) ** 0.5
                    weights[name] -= rate * (update + WEIGHT_DECAY * weights[name])
            for values in weights.values():
                values.grad = None
            losses.append(loss.item())
        elapsed = time.process_time() - started
        print(f"round {index + 1}: loss {np.median(losses):.4f}, {elapsed:.0f} CPU s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", help="the safetensors file that is written after each stage")
    parser.add_argument("--first-stage", type=int, default=0, help="above 0, resume from the file")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    weights = load_file(arguments.output) if arguments.first_stage else initialise_weights()
    for stage in STAGES[arguments.first_stage :]:
        train_stage({name: each.requires_grad_() for name, each in weights.items()}, stage)
        save_file({name: each.detach() for name, each in weights.items()}, arguments.output)


if __name__ == "__main__":
    main()
