"""Record reference predictions: `python -m tests.models.record_reference [NAME ...]`.

Record a case again only after a change that is meant to alter its predictions.
"""

import argparse
import json
from pathlib import Path

from tests.models.outputs import encode_outputs
from tests.models.reference_cases import REFERENCE_CASES

REFERENCE_PATH = Path(__file__).parent / "reference" / "predictions.json"


def read_reference():
    return json.loads(REFERENCE_PATH.read_text())


def write_reference(reference):
    """Write one line for each case, so that a diff shows which cases changed."""
    lines = [f"{json.dumps(name)}: {json.dumps(reference[name])}" for name in sorted(reference)]
    REFERENCE_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", choices=list(REFERENCE_CASES))
    names = parser.parse_args().names
    reference = read_reference() if names else {}
    for name in names or REFERENCE_CASES:
        reference[name] = encode_outputs(REFERENCE_CASES[name]())
    write_reference(reference)


if __name__ == "__main__":
    main()
