PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable

.PHONY: demo test pytest test-gpu benchmark lint servers server-programs

demo: .venv/installed
	$(BIN)/python examples/abstain.py

test: lint pytest

pytest: .venv/installed-dev
	$(BIN)/python -m pytest -m "not gpu" -n 2 --dist worksteal

test-gpu: .venv/installed-dev
	$(BIN)/python -m pytest -m gpu tests/models/test_gpu.py
	$(BIN)/python -m benchmarks.speed.gpu

benchmark: servers .venv/installed-dev
	$(BIN)/python -m benchmarks.speed $(or $(TRACES),$(error name the folder of traces: make benchmark TRACES=FOLDER)) $(FLAGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

servers: .venv/installed server-programs
	scripts/install-servers

server-programs:
	scripts/install-servers programs

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11+ is needed: make PYTHON=python3.11")'
	@echo "Installing sar-guard into .venv; the first time takes a few minutes."
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) .
	@touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) '.[dev]'
	@touch $@
