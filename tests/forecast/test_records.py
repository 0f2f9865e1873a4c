import subprocess
import sys

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from tests.forecast.factories import (
    STORE_COLUMNS,
    concat_series,
    make_series,
    make_shop_panel,
    make_store_sales,
    select_before_day,
)
from ulmus import KUPBI, Forecaster, load


@pytest.mark.parametrize(
    "params",
    [
        {"holidays": "US", "season": (7, 14)},
        {"backbone": "rvfl", "loss": "absolute", "continuation": KUPBI(2, gate=0.5)},
        {"backbone": "recursive"},
    ],
    ids=["ensemble", "kupbi", "recursive"],
)
def test_loaded_forecaster_predicts_and_updates_same(params, tmp_path):
    frame = concat_series(
        make_store_sales(110), make_store_sales(110, "b", 3), make_series([float("nan")], "empty")
    )
    model = Forecaster(3, **params).fit(select_before_day(frame, 100).drop([50]), **STORE_COLUMNS)
    model.save(tmp_path / "model.ulmus")
    loaded = load(tmp_path / "model.ulmus")
    assert repr(loaded) == repr(model)
    assert (loaded.blend_, loaded.notes_) == (model.blend_, model.notes_)
    assert_frame_equal(loaded.summary(), model.summary())
    assert_frame_equal(loaded.explain(future=frame), model.explain(future=frame))
    for each in (loaded, model):
        each.update(select_before_day(frame, 105).drop([50]))
    assert_frame_equal(loaded.predict(80, future=frame), model.predict(80, future=frame))


def test_loaded_forecaster_predicts_same_in_new_process(tmp_path):
    model = Forecaster(3).fit(make_shop_panel())
    model.save(tmp_path / "model.ulmus")
    script = "import ulmus; ulmus.load('model.ulmus').predict(80).to_parquet('table.parquet')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_frame_equal(pd.read_parquet(tmp_path / "table.parquet"), model.predict(80), rtol=1e-10)
