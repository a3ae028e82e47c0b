PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check -c deploy/constraints.txt
# A Redis from conda-forge is linked into the environment.
export PATH := $(PATH):$(CURDIR)/$(BIN)

.PHONY: help demo test soak bench lint redis

help:
	@echo "make demo   simulate a study, stream it through Lowtide and print its alerts"
	@echo "make test   run the tests"
	@echo "make soak   inject faults into 100 seeded runs and compare each with an undisturbed one"
	@echo "make bench  measure speed and memory beside the peers"
	@echo "make lint   check style, types and the layers of imports"
	@echo "Each sets up what it needs first: $(VENV), and Redis if it is missing."

demo: $(VENV)/.installed redis
	$(BIN)/lowtide demo

test: $(VENV)/.installed-dev redis
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup

soak: $(VENV)/.installed-dev redis
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.faults.soak

bench: $(VENV)/.installed-dev $(VENV)/peers/.installed redis
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks $(ARGS)

# Quix Streams needs an older confluent-kafka than Lowtide does.
$(VENV)/peers/.installed: | $(BIN)/pip
	$(PYTHON) -m venv $(VENV)/peers
	$(VENV)/peers/bin/pip install --quiet --disable-pip-version-check quixstreams==3.28.1
	@touch $@

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

redis: | $(BIN)/pip
	@sh deploy/install-redis.sh "$(CURDIR)/$(VENV)"

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Lowtide needs Python 3.11 or newer. Name one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml deploy/constraints.txt | $(BIN)/pip
	$(INSTALL) -e .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml deploy/constraints.txt | $(BIN)/pip
	$(INSTALL) -e '.[dev]'
	@touch $@ $(VENV)/.installed
