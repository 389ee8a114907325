PYTHON ?= python3
VENV ?= .venv
# Such as torch==2.13.0, to get a build for the CPU where pip can see one.
PINS ?=
BIN := $(VENV)/bin
# pip compiles nothing ahead (most of TensorFlow is never imported), so Python must keep bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test lint

train: $(VENV)/installed
	$(BIN)/python train.py --mode multichannel $(ARGS)

test: $(VENV)/installed
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]' $(PINS)
	touch $@
