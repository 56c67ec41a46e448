# Each target first installs what it needs into a virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TORCH ?= torch==2.14.1 torchvision==0.29.1

.PHONY: install run test lint docs dist check-package gpu

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(TORCH) --editable ".[dev]"
	touch $@

run: install
	$(BIN)/cosodkit demo

test: install
	$(BIN)/pytest -q

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: install
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/docs

# The wheel is built from the sdist, so a file that the sdist lacks is missed in both.
dist: install
	rm -rf dist
	$(BIN)/python -m build --quiet

check-package: dist
	PYTHON="$(PYTHON)" bash tests/package/check.sh dist/*.whl $(TORCH)

gpu: install
	$(BIN)/pytest -m cuda
	$(BIN)/python -m tests.benchmarks
