from itertools import pairwise

import numpy as np

from ulmus.study import optimisers


def test_genetic_algorithm_selects_parents_among_the_best_points_so_far(monkeypatch, rng):
    """Without crossover and mutation, each child is a copy of its parent."""
    monkeypatch.setattr(optimisers, "_blend_parents", lambda parents, i, *_: parents[i].x)
    monkeypatch.setattr(optimisers, "_MUTATION_RATE", 0.0)
    losses = []

    def compute_loss(point):
        losses.append(point.sum())
        return losses[-1]

    optimisers.run_genetic_algorithm(optimisers.Problem(compute_loss, 3, 60, 10, rng))
    for start, stop in pairwise(range(10, len(losses) + 1, 10)):
        # The two worst of ten survivors cannot win a tournament of three.
        assert max(losses[start:stop]) <= np.sort(losses[:start])[7]
    assert losses[-1] == min(losses)
