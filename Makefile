# Every target sets up .venv by itself.
PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt --editable
PYTEST_ON_TWO_CORES := $(BIN)/pytest --numprocesses 2 --dist loadgroup
# These tests train to a score, or train many times.
LEARNING := tests/run/test_learning.py tests/selfplay/test_runs.py tests/test_examples.py \
	tests/run/test_periodic_evaluation.py tests/run/test_remote.py tests/run/test_infos.py \
	tests/run/test_warm_start.py tests/envs/test_masks.py tests/envs/test_vector.py \
	tests/envs/test_grids.py
# These start many processes or compare speeds, so nothing runs beside them.
ALONE := tests/cli tests/distributed tests/experiments
CLUSTERS := tests/clusters
# It has short timeouts, so nothing runs beside it either.
FAULTS := $(CLUSTERS)/test_three_nodes.py

.PHONY: train test test-slow test-clusters gpu-check lint wheel docs install install-training

train: install-training
	$(BIN)/gmac train Pong --target-score 18 --seconds 180

test: install
	$(BIN)/python -m compileall -q gmac_dist
	$(PYTEST_ON_TWO_CORES) $(addprefix --ignore=,$(LEARNING) $(ALONE) $(CLUSTERS))

test-slow: install
	$(PYTEST_ON_TWO_CORES) $(LEARNING)
	$(BIN)/pytest $(ALONE)

test-clusters: install
	$(PYTEST_ON_TWO_CORES) $(CLUSTERS) --ignore=$(FAULTS)
	$(BIN)/pytest $(FAULTS)

gpu-check: install
	$(PIP) '.[bench]'
	$(BIN)/python benchmarks/gpu_check.py $(FLAGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/shellcheck .ci/* cluster/node.sh cluster/slurm.sbatch benchmarks/figures.sh

wheel: install
	.ci/check-wheel

docs: install
	$(BIN)/python docs/settings.py > docs/settings.md
	$(BIN)/python docs/api.py > docs/api.md

install: .venv/installed

install-training: .venv/training

.venv/training: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) .
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) '.[dev]'
	touch $@ .venv/training
