from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

from ulmus import RVFLRegressor, load, workflows
from ulmus.cli.estimators import build_table_model

NETWORK = "--set n_hidden=16 --set weights=uniform"


def get_scores(result, column="model"):
    return result.table.set_index("metric")[column]


@pytest.fixture
def visits(ulmus, rng):
    """Also written to visits.csv. The patient determines most of y, and the dose a little."""
    patients = np.repeat(np.arange(60), 5)
    frame = pd.DataFrame({"patient": [f"p{i}" for i in patients], "dose": rng.normal(size=300)})
    frame["y"] = rng.normal(size=60)[patients] + 0.3 * frame["dose"] + 0.1 * rng.normal(size=300)
    frame.to_csv("visits.csv", index=False)
    return frame


@pytest.fixture
def weighted(ulmus, rng):
    """Also written to weighted.csv. y is x where the weight is large, and -x elsewhere."""
    frame = pd.DataFrame({"x": rng.normal(size=200), "w": rng.choice([0, 0.001, 1], 200)})
    frame["y"] = np.where(frame["w"] == 1, 1, -1) * frame["x"]
    frame.to_csv("weighted.csv", index=False)
    return frame


def test_fit_scores_new_groups_of_a_suspected_column(ulmus, visits):
    result = ulmus(f"fit visits.csv --target y {NETWORK}")
    assert get_scores(result)["r2"] > 0.8
    assert get_scores(result, "new_groups")["r2"] < 0.3
    assert "--group patient" in result.err


def test_fit_has_no_group_scores_for_categories(ulmus, houses):
    assert "new_groups" not in ulmus(f"fit houses.csv --target price {NETWORK}").table


def test_fit_group_holds_out_groups_and_saves_the_column(ulmus, visits):
    result = ulmus(f"fit visits.csv --target y --group Patient -o m.ulmus {NETWORK}")
    assert list(result.table) == ["target", "metric", "model", "baseline"]
    assert get_scores(result)["r2"] < 0.3
    ulmus("update m.ulmus visits.csv")
    description = ulmus("inspect m.ulmus").table.set_index("name")["value"]
    assert (description["groups"], description["patient"]) == ("60", "ignored: the group")


@pytest.mark.parametrize("times", [None, np.tile(np.arange(5), 60)], ids=["any time", "latest"])
def test_evaluate_holdout_holds_out_whole_groups(visits, times):
    model = RVFLRegressor(8)
    result = workflows.evaluate_holdout(model, visits, visits["y"], groups="patient", times=times)
    assert result.inputs["patient"].nunique() == 12
    assert len(result.inputs) == (60 if times is None else 12)
    assert result.model.model_.fit_metadata.n_groups == 48


def test_fit_weight_applies_to_the_fit_the_scores_and_updates(ulmus, weighted):
    result = ulmus(f"fit weighted.csv --target y --weight w -o m.ulmus {NETWORK}")
    assert get_scores(result)["r2"] > 0.95
    assert list(load("m.ulmus").feature_names_in_) == ["x"]
    ulmus("update m.ulmus weighted.csv")
    assert load("m.ulmus").diagnostics_.total_weight == pytest.approx(2 * weighted["w"].sum())
    predicted = workflows.predict_file("m.ulmus", "weighted.csv")
    (scores,) = (note.values["scores"] for note in predicted.notes if "scores" in note.values)
    outputs = predicted.predictions["prediction"]
    expected = metrics.r2_score(weighted["y"], outputs, sample_weight=weighted["w"])
    assert scores["r2"] == pytest.approx(expected)
    weighted.drop(columns="w").to_csv("unweighted.csv", index=False)
    ulmus("predict m.ulmus unweighted.csv")
    assert "'w'" in ulmus("update m.ulmus unweighted.csv", status=2).err


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"weight_col": "negative"}, "invalid_weight"),
        ({"weight_col": "partial"}, "invalid_weight"),
        ({"weight_col": "zero"}, "zero_weights"),
        ({"group_col": "partial"}, "missing_group"),
        ({"group_col": "zero"}, "single_group"),
        ({"group_col": "y"}, "target_role_conflict"),
        ({"group_col": "x", "weight_col": "x"}, "weight_role_conflict"),
        ({"categorical": "absent"}, "missing_column"),
    ],
)
def test_fit_file_rejects_invalid_column_roles(ulmus, options, code):
    Path("t.csv").write_text("x,negative,partial,zero,y\n1,1,1,0,1.5\n2,-1,,0,2\n3,1,2,0,4\n")
    with pytest.raises(ValueError) as error:
        workflows.fit_file("t.csv", "y", **options)
    assert error.value.code == code


def test_fit_categorical_reads_numbers_as_categories(ulmus, rng):
    codes = rng.integers(15, size=200)
    frame = pd.DataFrame({"code": codes, "y": rng.normal(size=15)[codes]})
    frame.to_csv("codes.csv", index=False)
    ulmus("fit codes.csv --target y --categorical code --set effort=1 -o m.ulmus")
    assert load("m.ulmus").columns_[0].kind == "text"
    assert_allclose(ulmus("predict m.ulmus codes.csv").table["prediction"], frame["y"], atol=0.1)


def test_predict_appends_quantiles_and_contributions(ulmus, houses):
    ulmus(f"fit houses.csv --target price -o m.ulmus {NETWORK}")
    table = ulmus("predict m.ulmus houses.csv --quantile 0.1 --quantile 0.9 --explain").table
    terms = ["baseline", "contribution_size", "contribution_district"]
    assert list(table)[4:] == ["prediction", "q_0.1", "q_0.9", *terms]
    assert_allclose(table[terms].sum(axis=1), table["prediction"])
    assert table["price"].between(table["q_0.1"], table["q_0.9"]).mean() == pytest.approx(0.8, 0.1)


def test_predict_explains_the_class_of_a_label_flag(ulmus, fruit):
    fruit.assign(kind=(fruit["kind"] == "pear") + 4).to_csv("fruit.csv", index=False)
    ulmus(f"fit fruit.csv --target kind -o m.ulmus {NETWORK}")
    table = ulmus("predict m.ulmus fruit.csv --proba --explain --label 4").table
    log_odds = table[["baseline", "contribution_a", "contribution_b"]].sum(axis=1)
    assert_allclose(1 / (1 + np.exp(-log_odds)), table["proba_4"], atol=1e-6)
    for flags in ("--explain --label 6", "--label 4", "--quantile 0.5"):
        assert flags.split()[-2] in ulmus(f"predict m.ulmus fruit.csv {flags}", status=2).err


def test_export_compact_writes_a_file_that_predicts_but_is_not_updated(ulmus, houses):
    ulmus("fit houses.csv --target price --set effort=1 -o m.ulmus")
    ulmus("export m.ulmus --compact")
    assert Path("m.compact.ulmus").stat().st_size < Path("m.ulmus").stat().st_size / 2
    full, compact = (
        ulmus(f"predict {name} houses.csv --level 90 --explain").table.iloc[:, 4:]
        for name in ("m.ulmus", "m.compact.ulmus")
    )
    assert_allclose(compact, full, atol=0.2)
    assert "compact" in ulmus("inspect m.compact.ulmus").out
    assert "compact" in ulmus("update m.compact.ulmus houses.csv", status=2).err
    for flags in ("-o m.ulmus", "-o m.onnx", "--level 90"):
        ulmus(f"export m.ulmus --compact {flags}", status=2)


def test_fit_scores_the_deviance_of_its_loss(ulmus, rng):
    frame = pd.DataFrame({"x": rng.normal(size=200)})
    frame["claims"] = rng.poisson(np.exp(frame["x"]))
    frame.to_csv("claims.csv", index=False)
    flags = "--set loss=tweedie --set effort=1 -o m.ulmus"
    first = ulmus(f"fit claims.csv --target claims {flags}").table.iloc[0]
    assert first["metric"] == "tweedie_deviance"
    assert first["model"] < 0.8 * first["baseline"]
    assert "loss=tweedie" in ulmus("update m.ulmus claims.csv", status=2).err
    ulmus("inspect m.ulmus")


def test_build_table_model_selects_a_model_that_has_the_loss():
    assert isinstance(build_table_model(None, ["loss=huber"], "regression"), RVFLRegressor)


def test_fit_monotonic_accepts_column_names_with_dots(ulmus, houses):
    houses.rename(columns={"size": "size.m2"}).to_csv("houses.csv", index=False)
    ulmus("fit houses.csv --target price --set effort=1 --set monotonic.size.m2=1 -o m.ulmus")
    assert load("m.ulmus").monotonic == {"size.m2": 1}
    assert "monotonic" in ulmus("update m.ulmus houses.csv", status=2).err
    ulmus("inspect m.ulmus")


@pytest.mark.parametrize("is_binary", [False, True], ids=["numbers", "labels"])
def test_fit_keeps_rows_with_some_missing_targets(ulmus, rng, is_binary):
    frame = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"])
    targets = (frame > 0) * 1.0 if is_binary else frame + 0.1 * rng.normal(size=(200, 2))
    frame["u"], frame["v"] = targets["a"][:150], targets["b"][50:]
    frame.to_csv("t.csv", index=False)
    result = ulmus("fit t.csv --target u --target v --set effort=1 -o m.ulmus --report r.html")
    assert "200 rows and 2 columns" in result.err
    assert (get_scores(result)["roc_auc" if is_binary else "r2"] > 0.9).tolist() == [True, True]
    assert "Contributions" in Path("r.html").read_text()
    predicted = ulmus(f"predict m.ulmus t.csv --explain {'--proba' if is_binary else ''}")
    assert "Score for 'v' on 150 rows" in predicted.err
    assert np.abs(predicted.table["prediction_u"] - targets["a"]).mean() < 0.15
    assert ("proba_v" in predicted.table) == is_binary
    ulmus("inspect m.ulmus")
