PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
# A program that is not on PATH is fetched into .tools/bin by scripts/provide.
export PATH := $(BIN):$(PATH):$(CURDIR)/.tools/bin
# The tests start hundreds of processes, which must not each compile what they import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint format simulate chaos bench sdk example sagemaker rabbitmq cluster valkey redis programs

demo: .venv/base
	$(BIN)/callstep demo

test:
	@$(MAKE) --no-print-directory -j2 lint programs
	$(BIN)/pytest -n auto --dist loadfile $(PYTEST_FLAGS)

lint: .venv/all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/all
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

example: .venv/all
	$(BIN)/python examples/ranking/run.py

sagemaker: .tools/sagemaker/installed
	.tools/sagemaker/bin/callstep run examples/sagemaker/pipeline.py:build

# The SageMaker SDK pins its own dependencies, so it has an environment of its own.
.tools/sagemaker/installed: pyproject.toml
	$(PYTHON) -m venv .tools/sagemaker
	.tools/sagemaker/bin/pip install --quiet -e . 'sagemaker>=2.257,<3' scikit-learn pandas
	@touch $@

simulate: .venv/all
	$(BIN)/python -m tests.simulator --seeds 20000

chaos: .venv/all redis
	$(BIN)/python -m tests.chaos

bench: .venv/all redis
	$(BIN)/python -m tests.benchmarks.orchestration

sdk: .venv/all .tools/sagemaker/installed
	$(BIN)/python -m tests.sdk.run
	$(BIN)/python -m tests.sdk.jobs

rabbitmq: .venv/all redis
	@scripts/provide rabbitmq-server rabbitmq-server
	$(BIN)/pytest tests/servers/test_rabbitmq.py $(PYTEST_FLAGS)

cluster: .venv/all redis
	$(BIN)/pytest tests/servers/test_redis_cluster.py $(PYTEST_FLAGS)

valkey: .venv/all programs
	@scripts/provide valkey-server valkey-server
	TEST_REDIS_PROGRAM=valkey-server $(BIN)/pytest tests/store $(PYTEST_FLAGS)

redis:
	@scripts/provide redis-server redis-server

programs: redis
	@scripts/provide chromium
	@scripts/provide strace
	@scripts/provide sqlite3 sqlite
	@scripts/provide redis-cli redis-server
	@scripts/provide docker-compose docker-compose
	@scripts/provide promtool '' prometheus
	@scripts/provide runc
	@scripts/provide podman
	@scripts/provide slirp4netns
	@scripts/provide busybox

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e .
	@touch $@

.venv/all: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --no-compile -e '.[test]'
	@touch $@ .venv/base
