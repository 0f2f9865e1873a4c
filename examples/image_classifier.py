"""Classify a directory of labelled images with the frozen embeddings of a pretrained ResNet.

    pip install torch transformers
    python examples/image_classifier.py DIRECTORY

An image's label is the name of its directory: DIRECTORY/benign/1.png. Each further directory level
adds a classification task: DIRECTORY/lung/benign/1.png has two.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from sklearn.model_selection import train_test_split

from ulmus import CAWI, ELMClassifier, RVFLClassifier, RVFLRegressor, compare
from ulmus.copulas import FAMILIES

IMAGE_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
IMAGENET_STD = np.array([0.229, 0.224, 0.225])
BATCH_SIZE = 16


def find_images(directory: Path) -> tuple[list[Path], pd.DataFrame]:
    """Return the image paths, and their labels with one column per task."""
    relative_paths = (path.relative_to(directory) for path in sorted(directory.rglob("*")))
    paths = [
        path
        for path in relative_paths
        if path.suffix.lower() in IMAGE_SUFFIXES and not any(part[0] == "." for part in path.parts)
    ]
    depths = {len(path.parent.parts) for path in paths}
    if len(depths) != 1 or 0 in depths:
        raise SystemExit(
            f"{directory} must have one subdirectory per label, with all images at one depth."
        )
    labels = pd.DataFrame([path.parent.parts for path in paths])
    return [directory / path for path in paths], labels.rename(columns=lambda j: f"level {j + 1}")


def load_pixels(path: Path, size: int) -> np.ndarray:
    """Return the centre crop, normalised for ImageNet models, with shape (3, size, size)."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
        if image.mode[0] in "IF":  # 16-bit scans, which Pillow would clip at 255
            grey = np.asarray(image, float)
            image = Image.fromarray((255 * (grey - grey.min()) / (np.ptp(grey) or 1)).astype("u1"))
        square = ImageOps.fit(image.convert("RGB"), (size, size))
    return ((np.asarray(square) / 255 - IMAGENET_MEAN) / IMAGENET_STD).transpose(2, 0, 1)


def compute_embeddings(paths: list[Path], model: str, size: int) -> np.ndarray:
    import torch
    from transformers import ResNetModel

    network = ResNetModel.from_pretrained(model).eval()
    parts = []
    for start in range(0, len(paths), BATCH_SIZE):
        batch = np.array(
            [load_pixels(path, size) for path in paths[start : start + BATCH_SIZE]], np.float32
        )
        with torch.inference_mode():
            parts.append(network(torch.from_numpy(batch)).pooler_output.flatten(1).numpy())
    return np.vstack(parts)


def compare_weights(X: np.ndarray, y: pd.Series, family: str, seeds: int):
    models = {
        f"{network.__name__.removesuffix('Classifier')}, {name}": network(203, weights=weights)
        for network in (ELMClassifier, RVFLClassifier)
        for name, weights in {"uniform": "uniform", "CAWI": CAWI(family)}.items()
    }
    return compare(models, (X, y), seeds, cv=4)


def score_multitask_model(X: np.ndarray, labels: pd.DataFrame) -> pd.Series:
    """Fit one model to the concatenated one-hot targets of all tasks; return each accuracy."""
    targets = pd.concat({task: pd.get_dummies(labels[task]) for task in labels}, axis=1)
    train, test = train_test_split(np.arange(len(X)), random_state=0)
    model = RVFLRegressor(weights="uniform").fit(X[train], targets.to_numpy(float)[train])
    outputs = pd.DataFrame(model.predict(X[test]), test, targets.columns)
    predicted = pd.DataFrame({task: outputs[task].idxmax(axis=1) for task in labels})
    return (predicted == labels.loc[test]).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument(
        "--model", default="microsoft/resnet-50", help="hub name or local directory"
    )
    parser.add_argument("--size", type=int, default=224, help="image side length in pixels")
    parser.add_argument("--family", default="gaussian", choices=["auto", *FAMILIES])
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    paths, labels = find_images(arguments.directory)
    X = compute_embeddings(paths, arguments.model, arguments.size)
    print(f"{len(X):,} images, {X.shape[1]:,} features each\n\nLabels of level 1:")
    print(compare_weights(X, labels["level 1"], arguments.family, arguments.seeds))
    print("\nOne model for all tasks, tested on a quarter of the images:")
    print(score_multitask_model(X, labels).to_string(float_format="{:.1%}".format))


if __name__ == "__main__":
    main()
