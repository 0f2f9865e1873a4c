import numpy as np
import pandas as pd
import pytest

from ulmus.workflows.group_columns import find_group_column

N_ROWS = 1200
ADJACENT = np.repeat(np.arange(120), 10)
SHUFFLED = np.random.default_rng(0).permutation(ADJACENT)


def make_labels(codes):
    return [f"k{code}" for code in codes]


@pytest.mark.parametrize(
    "columns",
    [
        {"patient": SHUFFLED % 6},
        {"CustomerNo": SHUFFLED},
        {"id": SHUFFLED},
        {"engine_id": make_labels(SHUFFLED)},
        {"who": make_labels(ADJACENT)},
        {"k": SHUFFLED, "height": np.sin(SHUFFLED**2), "sex": SHUFFLED % 2},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_find_group_column_finds_groups(columns, rng):
    frame = pd.DataFrame({"dose": rng.normal(size=N_ROWS), **columns})
    assert find_group_column(frame) == next(iter(columns))


@pytest.mark.parametrize(
    "columns",
    [
        {"id": np.arange(N_ROWS)},
        {"postcode": make_labels(SHUFFLED)},
        {"country": make_labels(ADJACENT // 10)},
        {"category_id": SHUFFLED % 30},
        {"store_id": SHUFFLED % 8},
        {"n_customers": SHUFFLED},
        {"paid": SHUFFLED},
        {"age": ADJACENT, "birth_year": 2020 - ADJACENT},
        {"clock": SHUFFLED, "hour": SHUFFLED // 30, "minute": SHUFFLED % 30},
        {"patient": SHUFFLED + 0.5},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_find_group_column_ignores_categories_and_measurements(columns, rng):
    assert find_group_column(pd.DataFrame({"dose": rng.normal(size=N_ROWS), **columns})) is None
