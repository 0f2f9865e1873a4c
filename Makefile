PYTHON ?= python3
# Use the uv on PATH, or install one into .venv-uv.
UV := $(or $(shell command -v uv),.venv-uv/bin/uv)
# $(call run,ENVIRONMENT,OPTIONS) creates or updates the environment, then runs a command in it.
run = UV_PROJECT_ENVIRONMENT=$(1) $(UV) run $(2)
DEV := $(call run,.venv,--group dev)

# uv installs no bytecode. Without a bytecode cache, every process recompiles its imports.
unexport PYTHONDONTWRITEBYTECODE VIRTUAL_ENV
# The tests use small arrays, so one process per core is faster than BLAS threads.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

.PHONY: bench compile demo docs install lint test test-install test-pretrained test-sktime test-unit

# Any installed Python that pyproject.toml allows will do. uv downloads one if there is none.
demo: | $(UV)
	$(call run,.venv-demo,--python ">=3.14") ulmus demo

# `make -j test` runs these in parallel.
test: lint docs test-unit test-sktime test-install

install: | $(UV)
	$(UV) sync --group dev

lint: install
	$(DEV) ruff check .
	$(DEV) ruff format --check .
	$(DEV) mypy
	$(DEV) lint-imports

docs: install
	$(DEV) mkdocs build --strict

# Without this, each test process would compile the same numba functions at the same time.
compile: install
	$(ONE_THREAD) $(DEV) ulmus demo >/dev/null 2>&1

test-unit: compile
	$(ONE_THREAD) $(DEV) pytest -q -n auto --maxprocesses 4 --dist worksteal $(TESTS)

# sktime caps pandas and scikit-learn, so it has its own environment.
test-sktime: compile
	$(ONE_THREAD) $(call run,.venv-sktime,--group test-sktime) pytest -q \
		tests/integrations/test_sktime.py "tests/test_docs.py::test_examples_run[forecasting.md]"

# Not part of `make test`: it downloads Chronos-2.
test-pretrained: | $(UV)
	ULMUS_TEST_DOWNLOADS=1 $(call run,.venv-pretrained,--group test --extra pretrained) pytest -q \
		tests/forecast/members/test_pretrained.py

# Build a wheel, install it without extras on the latest Python, and run it.
test-install: | $(UV)
	$(UV) venv --quiet --clear --python 3.15 .venv-install
	$(UV) pip install --quiet --python .venv-install --reinstall-package ulmus .
	$(ONE_THREAD) PYTHONPATH= .venv-install/bin/ulmus demo

bench: | $(UV)
	$(call run,.venv-bench,--group bench) python -m benchmarks $(SUITES) \
		$(if $(DATA),--data "$(DATA)")

# Run outside the project, where pyenv does not require the version in .python-version.
.venv-uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/pip install --quiet uv
