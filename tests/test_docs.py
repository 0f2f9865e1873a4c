"""The Python examples of each manual page run in order. `make docs` checks its links."""

import inspect
import pkgutil
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import pytest
from numpy.testing import assert_allclose

import ulmus

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"^(?:<!-- needs: (?P<need>[^\n]+) -->\s+)?```python\n(?P<code>.*?)^```",
    re.MULTILINE | re.DOTALL,
)
# The requirements that a `<!-- needs: ... -->` comment may name, and whether each is available.
AVAILABLE_REQUIREMENTS = {
    None: True,
    "sktime": find_spec("sktime") is not None,
    **dict.fromkeys(["a GPU", "a cluster", "the network", "an idle machine"], False),
}


def run_examples(page):
    """Run the page's code blocks in a new module, and return it. Tracebacks use page lines."""
    text, module = page.read_text("utf-8"), ModuleType("example")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, module.__name__, module)  # dataclasses looks it up
        for block in BLOCK.finditer(text):
            if AVAILABLE_REQUIREMENTS[block["need"]]:
                line_padding = "\n" * text.count("\n", 0, block.start("code"))
                code = block["code"].replace('"cuda"', '"cpu:0"')  # the same path, without a GPU
                exec(compile(line_padding + code, page, "exec"), vars(module))
    return module


def check_comparing(page):
    assert page.result.table.shape == (3, 8)
    assert page.search.best_score_ > 0.9


def check_family(page):
    for name in ("deep", "broad", "exact", "grown", "online", "robust", "small"):
        assert getattr(page, name).score(page.X, page.y) > 0.95


def check_forecasting(page):
    forecasts = page.result.forecasts()
    assert_allclose(forecasts["forecast"], forecasts["actual"], atol=5)


def check_scale(page):
    assert len(page.forecasts) == 4 * 7


def check_serving(page):
    assert page.expected[0] == pytest.approx(3, abs=0.1)


def check_unlabelled(page):
    assert page.back.shape == page.X.shape
    assert list(page.detector.predict(page.odd)) == [-1]


CHECKS = {
    "comparing.md": check_comparing,
    "family.md": check_family,
    "forecasting.md": check_forecasting,
    "scale.md": check_scale,
    "unlabelled.md": check_unlabelled,
}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```py" in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    text = page.read_text("utf-8")
    assert len(BLOCK.findall(text)) == text.count("```py"), "A code fence does not match BLOCK."
    monkeypatch.chdir(tmp_path)
    module = run_examples(page)
    if check := CHECKS.get(page.name):
        check(module)


def test_only_marked_block_is_skipped(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("<!-- needs: a GPU -->\n```python\n[][0]\n```\n\n```python\n1 / 0\n```\n")
    with pytest.raises(ZeroDivisionError) as raised:
        run_examples(page)
    assert raised.traceback[-1].lineno + 1 == 7


def test_reference_lists_every_public_name():
    listed = re.findall(r"^::: ulmus\.(\w+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    assert set(ulmus.__all__) - set(listed) == set()


def test_reference_has_explicit_members_that_exist():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    for path, options in re.findall(r"^::: (\S+)\n((?: .*\n)*)", text, re.M):
        if "sktime" in path and not AVAILABLE_REQUIREMENTS["sktime"]:
            continue
        value = pkgutil.resolve_name(path)
        assert inspect.isfunction(value) or " members:" in options, path
        names = re.findall(r"\b\w+\b(?!:)", options)
        assert [name for name in names if not hasattr(value, name)] == [], path


def test_architecture_names_exist():
    text = (ROOT / "docs/architecture.md").read_text("utf-8")
    packages = "|".join(module.name for module in pkgutil.iter_modules(ulmus.__path__))
    names = re.findall(rf"`((?:{packages})(?:\.\w+)+)(?<!\.py)`", text)
    assert names
    for name in names:
        pkgutil.resolve_name(f"ulmus.{name}")
