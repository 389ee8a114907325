# Each target installs what it needs into one virtual environment, the first time that it runs.
PYTHON ?= python3
VENV ?= .venv
# Further requirements for every install, such as numpy==2.4.0.
PINS ?=
# Where to look for a CPU build of torch. Leave it empty to use only pip's own indexes.
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
# The release that the tests ran on. Only a CPU build has this suffix.
TORCH_CPU := torch==2.13.0+cpu

LOWEST := .venv-lowest
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip
INSTALL := $(PIP) install --quiet --no-compile
# pip compiles nothing ahead (most of TensorFlow is never imported), so Python must keep bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test test-lowest lint dev
# Two installs must not write into the environment at once.
.NOTPARALLEL:

train: $(VENV)/installed-train
	$(BIN)/python train.py --mode multichannel $(ARGS)

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

# The tests again, in an environment of its own with each dependency at its lower bound. The test
# tools are left free, and so is torch, which must stay a CPU build.
test-lowest:
	mkdir -p $(LOWEST)
	sed -nE 's/^ +([a-z0-9-]+)>=([0-9.]+).*/\1==\2/p' setup.cfg \
	  | grep -vE '^(torch|pytest|pytest-xdist|pyyaml|gunicorn)==' > $(LOWEST)/constraints.txt
	$(MAKE) test VENV=$(LOWEST) PINS='--constraint $(LOWEST)/constraints.txt'

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Installs everything for the tests and the linters, and runs nothing.
dev: $(VENV)/installed-test $(VENV)/installed-lint

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-train: setup.cfg pyproject.toml | $(VENV)/pyvenv.cfg
	$(INSTALL) --editable . $(PINS)
	touch $@

# mypy reads the types of the package's dependencies, so they are installed too.
$(VENV)/installed-lint: setup.cfg pyproject.toml | $(VENV)/pyvenv.cfg
	$(INSTALL) --editable '.[lint]' $(PINS)
	touch $@

# On Linux, PyPI's torch brings several GB of CUDA libraries that the tests never use. So keep a
# torch that is already there, or else take a CPU build: first one that pip can see, then one from
# TORCH_INDEX. If there is none, the second command takes PyPI's.
$(VENV)/installed-test: setup.cfg pyproject.toml | $(VENV)/pyvenv.cfg
	$(PIP) show --quiet torch 2>/dev/null \
	  || $(INSTALL) --no-deps '$(TORCH_CPU)' 2>/dev/null \
	  $(if $(TORCH_INDEX),|| $(INSTALL) --no-deps --retries 1 --timeout 15 --index-url '$(TORCH_INDEX)' '$(TORCH_CPU)') \
	  || echo "Found no $(TORCH_CPU), so torch will come from PyPI."
	$(INSTALL) --editable '.[test]' $(PINS)
	touch $@
