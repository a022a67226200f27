# `make train` and `make test` set up .venv by themselves.
PYTHON ?= python3
BIN := .venv/bin
# These tests start many processes or compare speeds, so nothing runs beside them.
ALONE := tests/cli tests/experiments tests/runtime
CLUSTERS := tests/clusters

.PHONY: train test test-clusters lint wheel docs install

train: install
	$(BIN)/gmac train Pong --target-score 18 --seconds 180

# Torch's idle threads would spin on the core that the other test needs.
test: install
	$(BIN)/python -m compileall -q gmac_dist
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadgroup $(addprefix --ignore=,$(ALONE) $(CLUSTERS))
	$(BIN)/pytest $(ALONE)

test-clusters: install
	$(BIN)/pytest $(CLUSTERS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/shellcheck .ci/run .ci/check-wheel cluster/node.sh cluster/slurm.sbatch benchmarks/figures.sh

wheel: install
	.ci/check-wheel

docs: install
	$(BIN)/python docs/settings.py > docs/settings.md

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
