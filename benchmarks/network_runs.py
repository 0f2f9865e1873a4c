"""Train the networks of the KUP-BI paper, and append one row per run to a CSV file.

    python -m benchmarks.network_runs --data PATH --device cuda --jobs 8 --sets ETTm1

Runs that are already in the file are skipped. The `networks` suite builds its tables from it.
"""

import argparse
import multiprocessing
import time
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import asdict, dataclass, fields
from functools import cache
from itertools import chain, product
from pathlib import Path

import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from benchmarks.horizon_datasets import DATASET_SPECS, HorizonDataset, get_errors, load_dataset
from benchmarks.reporting import get_cpu_name
from ulmus import KUPBI, Forecaster
from ulmus.deep import DLinear, PatchTST, TimesNet, XPatch

RESULTS_PATH = Path(__file__).with_name("network_runs.csv")
NETWORKS = {cls.__name__: cls for cls in (DLinear, PatchTST, TimesNet, XPatch)}
ARMS = {"plain": None, "causal": KUPBI(), "paper": KUPBI(causal=False)}
CLOSED_FORMS = ("none", "start", "finish", "both")
N_SEEDS = 3
# The default learning rates suit datasets with 15 times as many windows as Illness, so on Illness
# the rate is multiplied by the best of these factors.
RATE_FACTORS = (1, 5, 25)
STUDIES = ("arms", "closed_form")


@dataclass(frozen=True)
class Run:
    dataset: str
    network: str
    horizon: int
    seed: int = 0
    arm: str = "plain"
    closed_form: str = "none"
    rate_factor: int = 1

    def make_forecaster(self, dataset: HorizonDataset, device: str) -> Forecaster:
        closed_form = None if self.closed_form == "none" else self.closed_form
        network = NETWORKS[self.network](closed_form=closed_form, device=device, progress=False)
        network.set_params(learning_rate=self.rate_factor * network.learning_rate)
        illness_lookbacks = {"TimesNet": 36} if self.dataset == "Illness" else None
        lookbacks = illness_lookbacks or {"TimesNet": 96, "XPatch": 512}
        return dataset.make_forecaster(
            self.horizon,
            lookback=lookbacks.get(self.network, dataset.spec.lookback),
            backbone=network,
            continuation=ARMS[self.arm],
            loss="absolute" if self.network == "XPatch" else "squared",
            random_state=self.seed,
        )


KEY_COLUMNS = [field.name for field in fields(Run)]
_load_cached_dataset = cache(load_dataset)


def execute_run(run: Run, data_directory: Path, device: str) -> dict:
    dataset = _load_cached_dataset(data_directory, run.dataset)
    start = time.process_time()  # CPU time of one thread is robust to other load on the machine
    result = dataset.run_backtest(run.make_forecaster(dataset, device))
    seconds = time.process_time() - start
    network = result.network
    hardware = get_cpu_name() if device == "cpu" else torch.cuda.get_device_name(device)
    return asdict(run) | {
        **get_errors(result).astype(float).round(5),
        "validation_loss": round(network.validation_loss, 5),
        "best_epoch": network.course.epochs,
        "epochs_run": len(network.losses) - 1,
        "seconds": round(seconds, 2),
        "hardware": f"{hardware} with torch {torch.__version__}",
    }


def list_rate_search_runs(network: str) -> list[Run]:
    horizon = DATASET_SPECS["Illness"].horizons[0]
    return [Run("Illness", network, horizon, rate_factor=factor) for factor in RATE_FACTORS]


def look_up_runs(results: pd.DataFrame, runs: Iterable[Run]) -> pd.DataFrame:
    """Return one row per run, with NaN results for a run that is not in `results`."""
    return pd.DataFrame(map(asdict, runs)).merge(results, how="left", on=KEY_COLUMNS)


def select_rate_factor(results: pd.DataFrame, dataset: str, network: str) -> int:
    """Return the learning-rate factor with the lowest validation loss among the search runs."""
    if dataset != "Illness":
        return 1
    search_results = look_up_runs(results, list_rate_search_runs(network))
    return int(search_results.set_index("rate_factor")["validation_loss"].fillna(0).idxmin())


def list_study_runs(
    study: str, results: pd.DataFrame, dataset: str, network: str, seed: int
) -> list[Run]:
    horizons = DATASET_SPECS[dataset].horizons
    factor = select_rate_factor(results, dataset, network)
    combinations = {
        "arms": product(horizons, [seed], ARMS, ["none"]),
        "closed_form": product(horizons[:1], [seed], ["plain"], CLOSED_FORMS),
    }
    return [Run(dataset, network, *combination, factor) for combination in combinations[study]]


def read_results(path: Path = RESULTS_PATH) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame(columns=[*KEY_COLUMNS, "validation_loss"])
    return pd.read_csv(path).drop_duplicates(KEY_COLUMNS, keep="last")


def _initialise_worker(data_directory: Path, device: str) -> None:
    """Limit the worker to one thread, and load the JIT-compiled code with a warm-up run."""
    torch.set_num_threads(1)
    threadpool_limits(1)
    execute_run(Run("Illness", "DLinear", 24, arm="causal"), data_directory, device)


def _execute_missing_runs(
    runs: Iterable[Run], pool: ProcessPoolExecutor, arguments: argparse.Namespace
) -> None:
    done = {
        Run(*row) for row in read_results(arguments.results)[KEY_COLUMNS].itertuples(index=False)
    }
    missing = [run for run in dict.fromkeys(runs) if run not in done]
    futures = [pool.submit(execute_run, run, arguments.data, arguments.device) for run in missing]
    for future in as_completed(futures):
        row = pd.DataFrame([future.result()])
        row.to_csv(arguments.results, mode="a", header=not arguments.results.exists(), index=False)
        print(*row.iloc[0, :-1], flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.network_runs", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory of public datasets")
    parser.add_argument("--sets", nargs="+", choices=DATASET_SPECS, default=list(DATASET_SPECS))
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=STUDIES)
    parser.add_argument("--seeds", type=int, default=N_SEEDS, help="the number of seeds")
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    parser.add_argument("--jobs", type=int, default=1, help="parallel runs, one thread each")
    parser.add_argument("--results", type=Path, default=RESULTS_PATH)
    arguments = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(
        arguments.jobs, context, _initialise_worker, (arguments.data, arguments.device)
    ) as pool:
        if "Illness" in arguments.sets:
            _execute_missing_runs(
                (run for name in arguments.networks for run in list_rate_search_runs(name)),
                pool,
                arguments,
            )
        results = read_results(arguments.results)
        requested = product(
            range(arguments.seeds), arguments.sets, arguments.networks, arguments.studies
        )
        batches = (
            list_study_runs(study, results, *dataset_and_network, seed)
            for seed, *dataset_and_network, study in requested
        )
        _execute_missing_runs(chain.from_iterable(batches), pool, arguments)


if __name__ == "__main__":
    main()
