import pytest

from ulmus import load

MODELS = {
    "deep-rvfl": ("DeepRVFL", "n_hidden=32"),
    "bls": ("BLS", "n_enhancement=48"),
    "kernel-elm": ("KernelELM", "n_landmarks=64"),
    "growing-rvfl": ("GrowingRVFL", "max_hidden=24"),
}


@pytest.mark.parametrize("name", MODELS)
def test_fit_builds_each_model(ulmus, houses, fruit, name):
    family, size = MODELS[name]
    cases = [("houses", houses, "price", "Regressor"), ("fruit", fruit, "kind", "Classifier")]
    for file, frame, target, suffix in cases:
        ulmus(f"fit {file}.csv --target {target} --model {name} --set {size} -o m")
        assert family + suffix in ulmus("inspect m").out
        assert load("m").score(frame, frame[target]) > 0.85
        ulmus(f"update m {file}.csv")


def test_update_rejects_robust_loss(ulmus, houses):
    set_flags = "--set n_hidden=8 --set loss=huber --set intervals.level=80"
    ulmus(f"fit houses.csv --target price --model rvfl {set_flags} -o m")
    assert load("m").model_.calibration.bounds_model
    assert "loss=huber cannot be updated" in ulmus("update m houses.csv", status=2).err
