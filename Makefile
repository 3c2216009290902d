PYTHON ?= python3
TEST_PROCESSES ?= 2
BIN := .venv/bin

.PHONY: install install-dev demo run test test-extended test-all lint

install: .venv/installed
install-dev: .venv/installed-dev

.venv/installed-dev: EXTRAS := [dev]
.venv/installed .venv/installed-dev: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "reid needs Python 3.15 or later: make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.$(EXTRAS)'
	touch .venv/installed $@

demo: install
	$(BIN)/reid demo

run: install
	$(BIN)/reid serve

# A file's tests stay in one process, which starts its fixtures once. Each keeps to one
# OpenMP thread, and idle OpenBLAS threads sleep, so as not to take the other process's core.
test: SELECTION := -m "not slow"
# The complement of what `make test` runs when no server is named.
test-extended: SELECTION := -m "slow or needs_postgresql or needs_redis"
test test-extended test-all: install-dev
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE OPENBLAS_THREAD_TIMEOUT=4 \
		$(BIN)/pytest --numprocesses=$(TEST_PROCESSES) --dist=loadfile --no-loadscope-reorder $(SELECTION)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
