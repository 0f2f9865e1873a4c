import io
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from ulmus.cli import main


@dataclass(frozen=True)
class CommandResult:
    out: str
    err: str

    @property
    def table(self):
        return pd.read_csv(io.StringIO(self.out))


@pytest.fixture
def ulmus(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty directory, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def run_command(line, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(line.split())
        result = CommandResult(*capsys.readouterr())
        assert exit_info.value.code == status, result.err
        return result

    return run_command


@pytest.fixture
def houses(ulmus, rng):
    """Also written to houses.csv. Price is a sum of size and district, with noise of 5."""
    n = 300
    size = rng.uniform(30, 100, n).round(1)
    district = rng.choice(["01234", "56789"], n)
    price = (size + 60 * (district == "01234") + rng.normal(0, 5, n)).round(1)
    frame = pd.DataFrame({"size": size, "district": district, "country": "NL", "price": price})
    frame.to_csv("houses.csv", index=False)
    return frame


@pytest.fixture
def fruit(ulmus, rng):
    """Also written to fruit.csv. The kind is the sign of a product, so no column predicts it."""
    a, b = rng.uniform(-1, 1, (2, 300)).round(3)
    frame = pd.DataFrame({"a": a, "b": b, "kind": np.where(a * b > 0, "apple", "pear")})
    frame.to_csv("fruit.csv", index=False)
    return frame


@pytest.fixture
def week(ulmus):
    """Also written to week.csv: 70 days that repeat 10, 20, ..., 70. The next is 2024-03-11."""
    days = pd.date_range("2024-01-01", periods=70)
    frame = pd.DataFrame({"day": days, "sales": 10 * (1 + np.arange(70) % 7)})
    frame.to_csv("week.csv", index=False)
    return frame


@pytest.fixture
def shops(week):
    """Also written to shops.csv: that pattern in two shops, whose ids are equal as numbers."""
    frame = pd.concat([week.assign(shop="1.1"), week.assign(shop="1.10", sales=2 * week["sales"])])
    frame.to_csv("shops.csv", index=False)
    return frame
