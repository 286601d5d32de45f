# Every target installs what it needs into .venv, at the versions in requirements.lock.

PYTHON ?= python$(shell cat .python-version)
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements.lock

.PHONY: demo test test-all lint bench container-test install-test docs pictures site lock

demo: $(VENV)/.base
	@$(BIN)/connharm-demo demo

# Only test-all installs torch, which on Linux brings gigabytes of CUDA. Without it, its tests skip.
test: $(VENV)/.test
test-all: $(VENV)/.torch
# Each process has a core, so threads of the linear algebra would only wait for each other.
test test-all:
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# PARTS chooses among the modules of benchmarks/, as in: make bench PARTS="methods graph"
# CONNHARM_COHORT names the folder of the real cohort.
bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(PARTS)

container-test: $(VENV)/.base
	tests/packaging/container.sh

install-test:
	PYTHON=$(PYTHON) tests/packaging/install.sh

docs: $(VENV)/.base
	$(BIN)/python -m connharm.cli.parser > docs/options.md
	$(BIN)/connharm --bids-exec-spec > descriptor.json
	$(BIN)/python -m scripts.reference > docs/reference.md

pictures: $(VENV)/.test
	$(BIN)/python -m scripts.pictures

# A link or an anchor that leads nowhere fails the build.
site: $(VENV)/.test
	$(BIN)/zensical build --strict --clean
	@echo "The manual is $(CURDIR)/build/site/index.html"

# Run this on Linux with the ordinary build of torch, so that the lock holds its CUDA packages.
lock:
	$(PYTHON) -m venv --clear build/lock
	build/lock/bin/python -m pip install --quiet ".[vae,cluster,test]"
	build/lock/bin/python -m pip freeze --exclude connharm | sed 's/+cpu$$//' > requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.test: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable ".[cluster,test]"
	@touch $@ $(VENV)/.base

$(VENV)/.torch: $(VENV)/.test
	$(INSTALL) --editable ".[vae]"
	@touch $@

$(VENV)/.bench: benchmarks/peers.txt $(VENV)/.torch
	$(INSTALL) --no-deps --requirement benchmarks/peers.txt
	@touch $@
