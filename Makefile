PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: train test lint reproduce

train: $(VENV)/installed
	$(BIN)/python rs_sac_continuous.py --env-id Hopper-acc --beta 0.1

test: $(VENV)/installed
	$(BIN)/python -m pytest

# Trains whatever has no rows in results/, and prints the tables of docs/results.md.
reproduce: $(VENV)/installed
	$(BIN)/python benchmarks/qualify.py
	$(BIN)/python benchmarks/tune.py
	$(BIN)/python benchmarks/defaults.py
	$(BIN)/python benchmarks/compare.py
	$(BIN)/python benchmarks/replicate.py
	$(BIN)/python benchmarks/ablate.py
	$(BIN)/python -m rs_tools.report results/test --out runs/report

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/installed: requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -r requirements.txt
	touch $@
