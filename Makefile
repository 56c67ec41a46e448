# Each target first installs what it needs into a virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TORCH ?= torch==2.14.1 torchvision==0.29.1
LOWEST ?= build/lowest
# The release for the lowest torch. Left to itself, pip would try each newer one first.
LOWEST_TORCHVISION ?= torchvision==0.26.0

.PHONY: install run test test-lowest lint docs dist check-package gpu

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(TORCH) --editable ".[dev]"
	touch $@

run: install
	$(BIN)/cosodkit demo

test: install
	$(BIN)/pytest -q

# The same tests, with every dependency at the lowest version that pyproject.toml admits.
test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	$(PYTHON) tests/package/lowest.py > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/constraints.txt \
		$(LOWEST_TORCHVISION) --editable ".[dev]"
	$(LOWEST)/bin/pytest -q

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
