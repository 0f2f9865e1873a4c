"""Write model files of the current format: `python -m tests.models.write [NAME ...]`.

Each has a JSON file with its expected outputs. The files of a released format show that old models
still load, so they are never overwritten.
"""

import argparse
import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors import safe_open

import ulmus
from tests.models.fixtures import FIXTURES
from tests.models.outputs import encode_outputs

MODELS_DIRECTORY = Path(__file__).parent
RELEASED_FORMATS = {1}


def read_header(path):
    with safe_open(path, framework="numpy") as file:
        return json.loads(file.metadata()["ulmus"])


def write_fixture(name, models_directory=MODELS_DIRECTORY):
    """Write the fixture `name` under `models_directory`, and return the model file's path."""
    case = FIXTURES[name]
    with TemporaryDirectory() as temporary_directory:
        temporary_path = Path(temporary_directory) / f"{name}.ulmus"
        case.save(temporary_path)
        version = read_header(temporary_path)["format"]
        path = models_directory / f"format-{version}" / temporary_path.name
        if version in RELEASED_FORMATS and path.exists():
            raise FileExistsError(f"{path} belongs to the released format {version}.")
        model = ulmus.load(temporary_path, **case.get_load_options())
        expected = encode_outputs(case.evaluate(model))
        path.parent.mkdir(exist_ok=True)
        shutil.copyfile(temporary_path, path)
    path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", choices=list(FIXTURES))
    for name in parser.parse_args().names or FIXTURES:
        print(write_fixture(name))


if __name__ == "__main__":
    main()
