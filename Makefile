PYTHON ?= python3
BIN := .venv/bin
# The reference that the parity tests compare with.
TORCH := torch==2.13.0

.PHONY: run test install lint
# Every set-up step writes to the same environment.
.NOTPARALLEL:

run: .venv/core.stamp
	$(BIN)/python -m comap_jax.main --config=configs/quickstart.py --workdir=runs/quickstart

test: install
	$(BIN)/python -m pytest -n 2 --dist loadgroup

install: .venv/test.stamp

lint: .venv/lint.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core.stamp: setup.py | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/test.stamp: setup.py | $(BIN)/pip
	$(BIN)/pip install -e '.[test]' $(TORCH)
	touch $@ .venv/core.stamp

.venv/lint.stamp: setup.py | $(BIN)/pip
	$(BIN)/pip install -e '.[lint]'
	touch $@ .venv/core.stamp
