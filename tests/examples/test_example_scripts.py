"""The scripts in examples/."""

import re

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from examples import drifting_stream, image_classifier, load_forecast


def test_drifting_stream_forgetting_tracks_drift():
    last_quarter = drifting_stream.compute_accuracies()[-15:].mean()
    assert (
        last_quarter["never updated"]
        < last_quarter["forgetting=1"]
        < 0.7
        < 0.88
        < last_quarter["forgetting=0.6"]
    )


def test_build_lag_features_ignores_last_24_hours():
    load = load_forecast.generate_load(400)
    changed = load.mask(load.index > load.index[-25], 0)
    assert load_forecast.build_lag_features(changed)[0].equals(
        load_forecast.build_lag_features(load)[0]
    )


def test_load_forecast_models_beat_seasonal_naive():
    errors = load_forecast.compute_test_errors(load_forecast.generate_load(15 * 168), n_iter=6)
    assert errors.idxmax() == "Same hour last week"


def test_image_classifier_scores_each_directory_level(tmp_path, monkeypatch, capsys):
    digits = load_digits(n_class=3)
    for i, (image, label) in enumerate(zip(digits.images[:80], digits.target, strict=False)):
        directory = tmp_path / str(label) / ("dark", "light")[i % 2]
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray((4000 * (16 - image if i % 2 else image)).astype("u2")).save(
            directory / f"{i}.png"
        )
    (tmp_path / "0" / "._0.png").write_text("not an image")

    def embed_as_pixels(paths, model, size):
        grey = np.array([image_classifier.load_pixels(path, size)[0].ravel() for path in paths])
        return np.column_stack([np.abs(grey - grey[:, :1]), grey[:, 0]])

    monkeypatch.setattr(image_classifier, "compute_embeddings", embed_as_pixels)
    monkeypatch.setattr("sys.argv", ["example", str(tmp_path), "--size", "8"])
    image_classifier.main()
    output = capsys.readouterr().out
    assert "80 images" in output and "RVFL, CAWI" in output
    accuracies = [float(accuracy) for accuracy in re.findall(r"level \d +([\d.]+)%", output)]
    assert len(accuracies) == 2 and min(accuracies) >= 90


def test_find_images_rejects_unlabelled_directory(tmp_path):
    (tmp_path / "1.png").touch()
    with pytest.raises(SystemExit, match="one subdirectory per label"):
        image_classifier.find_images(tmp_path)
