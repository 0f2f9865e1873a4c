"""Adapters for the optimisers of NiaPy and SciPy. Each minimises over the unit cube.

They return nothing: the objective records every evaluation, and raises when the budget is spent.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from operator import attrgetter
from typing import Any

import numpy as np
from scipy import optimize
from scipy.stats import qmc

from ulmus.blocks import Array

_EVALUATIONS_PER_HAWK = 1.5  # per generation: its new position and, for some, one or two dives
_TOURNAMENT_SIZE = 3
_MUTATION_RATE = 0.25  # the probability for each coordinate
_MUTATION_SCALE = 0.1  # the standard deviation, as a fraction of the coordinate's range
_CROSSOVER_MARGIN = 0.25  # how far beyond its parents a child may lie, relative to their distance
_INITIAL_TEMPERATURE = 2.0  # SciPy's default needs thousands of evaluations to converge
_ANNEALING_CALLS_PER_POINT = 4  # many calls repeat a cached point
_MAX_POLISH_DIRECTIONS = 8
_POLISH_STEP = 0.05  # the size of the initial simplex


@dataclass(frozen=True)
class Problem:
    objective: Callable[[Array], float]
    n_coordinates: int
    budget: int  # approximate number of distinct points; the objective caches repeated ones
    population: int
    rng: np.random.Generator

    @property
    def bounds(self) -> list[tuple[float, float]]:
        return [(0.0, 1.0)] * self.n_coordinates


def run_harris_hawks(problem: Problem) -> None:
    """Run Harris hawks (Heidari et al., 2019), with an energy schedule that spans the budget."""
    n = problem.population
    algorithm = _import_niapy("algorithms.basic").HarrisHawksOptimization(n, seed=problem.rng)
    _run_niapy(algorithm, problem, (problem.budget - n) / (_EVALUATIONS_PER_HAWK * n))


def run_genetic_algorithm(problem: Problem) -> None:
    """Run tournaments among the best individuals so far, blend crossover and Gaussian mutation."""
    survivors: list[Any] = []

    def select_parent(
        population: Any, index: int, size: int, _: Any, rng: np.random.Generator
    ) -> Array:
        if index == 0:  # NiaPy replaces each generation, which would lose its best individuals
            survivors[:] = sorted([*survivors, *population], key=attrgetter("f"))[: len(population)]
        return np.asarray(survivors[rng.choice(len(survivors), size, replace=False).min()].x)

    algorithm = _import_niapy("algorithms.basic").GeneticAlgorithm(
        problem.population,
        tournament_size=_TOURNAMENT_SIZE,
        mutation_rate=_MUTATION_RATE,
        selection=select_parent,
        crossover=_blend_parents,
        mutation=_mutate_child,
        seed=problem.rng,
    )
    _run_niapy(algorithm, problem, problem.budget / problem.population)


def run_differential_evolution(problem: Problem) -> None:
    optimize.differential_evolution(
        problem.objective,
        problem.bounds,
        maxiter=problem.budget,
        tol=0,
        init=qmc.LatinHypercube(problem.n_coordinates, seed=problem.rng).random(problem.population),
        polish=False,
        seed=problem.rng,
    )


def run_dual_annealing(problem: Problem) -> None:
    optimize.dual_annealing(
        problem.objective,
        problem.bounds,
        initial_temp=_INITIAL_TEMPERATURE,
        maxfun=_ANNEALING_CALLS_PER_POINT * problem.budget,
        no_local_search=True,
        seed=problem.rng,
    )


OPTIMISERS = {
    "hawks": run_harris_hawks,
    "genetic": run_genetic_algorithm,
    "evolution": run_differential_evolution,
    "annealing": run_dual_annealing,
}


def run_nelder_mead(problem: Problem, start: Array, coordinates: Array) -> None:
    """Search locally from `start`, varying only the indices `coordinates`.

    The simplex needs one evaluation per direction before it moves, so many coordinates are
    replaced by a few random directions.
    """
    n = min(len(coordinates), _MAX_POLISH_DIRECTIONS)
    directions = np.zeros((n, len(start)))
    if len(coordinates) > n:
        directions[:, coordinates] = problem.rng.normal(size=(n, len(coordinates)))
    else:  # along each axis, towards the centre of the cube
        directions[:, coordinates] = np.diag(np.where(start[coordinates] > 0.5, -1.0, 1.0))
    optimize.minimize(
        lambda steps: problem.objective(start + _POLISH_STEP * steps @ directions),
        np.zeros(n),
        method="Nelder-Mead",
        options={"initial_simplex": np.eye(n + 1, n, -1), "xatol": 1e-8, "fatol": 0},
    )


def _blend_parents(parents: Any, index: int, _: float, rng: np.random.Generator) -> Array:
    """Cross parent `index` with the previous one."""
    first, second = parents[index].x, parents[index - 1].x
    fractions = rng.uniform(-_CROSSOVER_MARGIN, 1 + _CROSSOVER_MARGIN, len(first))
    return np.asarray(first + fractions * (second - first))


def _mutate_child(
    children: Any, index: int, rate: float, task: Any, rng: np.random.Generator
) -> Array:
    """Add Gaussian noise to each coordinate of child `index` with the probability `rate`."""
    is_mutated = rng.random(task.dimension) < rate
    return np.asarray(children[index].x + is_mutated * rng.normal(0, _MUTATION_SCALE * task.range))


def _run_niapy(algorithm: Any, problem: Problem, n_generations: float) -> None:
    """Search [-1, 1]^d. Harris hawks drift towards the origin, which must not be a corner."""

    class CentredProblem(_import_niapy("problems").Problem):  # type: ignore[misc]
        def _evaluate(self, x: Array) -> float:
            return problem.objective((x + 1) / 2)

    centred = CentredProblem(problem.n_coordinates, -1.0, 1.0)
    algorithm.run(_import_niapy("task").Task(centred, max_iters=max(math.ceil(n_generations), 1)))
    if algorithm.bad_run():  # outside the main thread, NiaPy stores an exception without raising
        raise algorithm.exception


def _import_niapy(module: str) -> Any:
    try:
        return import_module(f"niapy.{module}")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "The methods 'hawks' and 'genetic' need NiaPy. Run: pip install 'ulmus[search]', "
            "or use method='evolution' or 'annealing'."
        ) from error
