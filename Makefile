PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable

.PHONY: demo test pytest test-docs test-gpu benchmark lint site servers server-model server-programs

demo: .venv/installed
	$(BIN)/python examples/abstain.py

test: lint site pytest

pytest: .venv/installed-dev
	$(BIN)/python -m pytest -m "not gpu" -n 2 --dist loadgroup --durations 20

# Runs the docs and the examples on real models throughout, and stores their replies for `make test` to replay.
test-docs: .venv/installed-dev
	rm -f tests/docs/replies.jsonl
	$(BIN)/python -m pytest tests/docs --store-replies

test-gpu: .venv/installed-dev
	$(BIN)/python -m pytest -m gpu tests/models/test_gpu.py
	$(BIN)/python -m benchmarks.speed.gpu

benchmark: servers .venv/installed-dev
	$(BIN)/python -m benchmarks.speed $(or $(TRACES),$(error name the folder of traces: make benchmark TRACES=FOLDER)) $(FLAGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# A broken link or anchor is an error. To read it, run: python -m http.server 9000 -d site
site: .venv/installed-dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

servers: server-model .servers/vllm/installed

server-model: .venv/installed-dev server-programs
	scripts/install-servers

.servers/vllm/installed: scripts/vllm/requirements.txt .venv/installed-dev
	scripts/vllm/install
	@touch $@

server-programs:
	scripts/install-servers programs

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11+ is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing sar-guard into .venv; the first time takes a few minutes."
	$(INSTALL) '.[local]'
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	@touch .venv/installed $@
