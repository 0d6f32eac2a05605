PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PEERS = benchmarks/peers
MEASURE ?= throughput

.PHONY: train test lint reproduce race benchmark

train: $(VENV)/installed
	$(BIN)/python rs_sac_continuous.py --env-id Hopper-acc --beta 0.1

test: $(VENV)/installed
	$(BIN)/python -m pytest

# Trains whatever has no rows in results/, and prints the tables. See docs/protocol.md.
reproduce: $(VENV)/installed
	$(BIN)/python experiments/reliability.py
	$(BIN)/python experiments/learner.py
	$(BIN)/python experiments/units.py
	$(BIN)/python experiments/tune.py
	$(BIN)/python experiments/compare.py
	$(BIN)/python experiments/ceiling.py
	$(BIN)/python experiments/ablate.py
	$(BIN)/python -m rs_tools.report results/test --out runs/report

# Races our SAC against SBX's SAC and CrossQ, wherever results/race/ has no rows yet.
race: $(VENV)/installed $(PEERS)/.venv/installed
	$(BIN)/python benchmarks/race.py

# Times our trainers beside SBX and Stable-Baselines3. MEASURE is a command of speed.py.
benchmark: $(VENV)/installed $(PEERS)/.venv/installed
	$(BIN)/python benchmarks/speed.py $(MEASURE)
	$(BIN)/python benchmarks/summary.py

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/installed: requirements.txt
	$(if $(shell $(PYTHON) -c 'import sys; print("yes" * (sys.version_info >= (3, 15)))'),,\
	  $(error This project needs Python 3.15 or later: give it as in `make PYTHON=python3.15`))
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install -r requirements.txt
	touch $@

$(PEERS)/.venv/installed: $(PEERS)/requirements.txt $(PEERS)/.python-version
	cd $(PEERS) && python$$(cat .python-version) -m venv --clear .venv
	$(PEERS)/.venv/bin/pip install -r $(PEERS)/requirements.txt
	touch $@
