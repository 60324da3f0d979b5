PYTHON ?= python3
VENV ?= .venv
TESTS ?= tests/integration
FLOORS ?= build/floors
WORKERS ?= 2

BIN := $(VENV)/bin
UNIT_TESTS := -n $(WORKERS) --dist worksteal --ignore tests/integration \
	--ignore-glob '*/conftest.py' --doctest-modules fdstream tests
# On small problems BLAS's threads only slow things down, the benchmarks' peers most of all.
export OPENBLAS_NUM_THREADS := 1
test test-floors test-integration: export OMP_NUM_THREADS := 1

.PHONY: demo test test-floors test-integration lint check-install bench bench-latency bench-runners \
	lock

demo: $(VENV)/demo.installed
	mkdir -p build/demo
	$(BIN)/fdstream calibrate demo/flights.parquet -o build/demo/calibrated.parquet \
		--window 1d --label-delay 6h --report build/demo/report.html

test: $(VENV)/dev.installed
	$(BIN)/pytest $(UNIT_TESTS)

# The test tools have no floors, so they are resolved apart, around the package's lowest versions.
test-floors: $(VENV)/dev.installed
	$(BIN)/uv venv --quiet --clear --python 3.11 $(FLOORS)
	$(BIN)/uv pip compile --quiet --python $(FLOORS) --resolution lowest-direct \
		pyproject.toml --all-extras -o $(FLOORS)/floors.txt
	$(BIN)/uv pip install --quiet --python $(FLOORS) -r $(FLOORS)/floors.txt --group dev --editable .
	$(FLOORS)/bin/pytest $(UNIT_TESTS)

test-integration: $(VENV)/dev.installed
	scripts/fetch-servers.sh
	scripts/isolated.sh $(BIN)/pytest $(TESTS)

lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

check-install: $(VENV)/dev.installed
	scripts/check-install.sh $(BIN)

bench: $(VENV)/bench.installed
	$(BIN)/python benchmarks/core.py
	$(BIN)/python benchmarks/command.py
	$(BIN)/python benchmarks/transform.py

bench-latency: $(VENV)/dev.installed
	scripts/fetch-servers.sh
	PYTHONPATH=tests/integration scripts/isolated.sh $(BIN)/python benchmarks/latency.py

bench-runners: $(VENV)/bench.installed
	scripts/fetch-servers.sh
	PYTHONPATH=tests/integration scripts/isolated.sh $(BIN)/python benchmarks/runners.py

lock: $(VENV)/dev.installed
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --all-extras --group dev -o requirements/dev.txt
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--group bench --constraint requirements/dev.txt -o requirements/bench.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The demo needs under half of the development packages.
$(VENV)/demo.installed: requirements/dev.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint requirements/dev.txt --editable ".[report]"
	touch $@

$(VENV)/dev.installed: requirements/dev.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps -r requirements/dev.txt
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@ $(VENV)/demo.installed

$(VENV)/bench.installed: requirements/bench.txt $(VENV)/dev.installed
	$(BIN)/python -m pip install --quiet --no-deps -r requirements/bench.txt
	touch $@
