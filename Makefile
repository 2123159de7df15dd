BIN := .venv/bin
PYTHON ?= python3
# Most tests wait for servers. Those of one file share theirs.
IN_PARALLEL := -n 3 --dist loadfile --no-loadscope-reorder

.PHONY: demo check test test-full simulate soak bench lint bytecode proto pins system-packages
# apt and pip each allow one run at a time.
.NOTPARALLEL:

demo: .venv/has-product  ## A router in front of three simulated sub-clusters
	$(BIN)/yarn-router demo

check: lint bytecode  ## The quick loop: needs no Java and no server
	$(BIN)/pytest -q -n 4 -m "not real and not slow and not full"

test: system-packages lint bytecode .venv/has-spark-tests  ## What CI runs, with real Hadoop
	$(BIN)/pytest -q $(IN_PARALLEL) -m "not full" --durations=10

test-full: packages-for-test-full lint bytecode .venv/has-spark-tests  ## The same, and the long runs
	$(BIN)/pytest -q $(IN_PARALLEL) --durations=10

simulate: .venv/has-dev  ## 100,000 seeded histories of faults
	PYTHONPATH=deploy $(BIN)/python -m tests.faults.simulation 0 100000

soak: system-packages .venv/has-dev  ## Twenty minutes of faults on each store at once
	printf '%s\n' 'postgresql 1200 real' 'mysql 1200' 'redis 1200' | PYTHONPATH=deploy xargs -P 3 -L 1 $(BIN)/python -m tests.faults.soak

bench: system-packages .venv/has-dev  ## Side by side with Hadoop's Router
	PYTHONPATH=deploy $(BIN)/python -m bench

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE, each would compile the source again.
bytecode: .venv/has-dev
	$(BIN)/python -m compileall -q router policies statestore proto deploy

proto: .venv/has-dev  ## Regenerate code and stubs from the .proto files
	proto/generate.sh

pins: packages-for-check  ## Rewrite constraints.txt with the newest versions that fit
	rm -rf .venv && $(PYTHON) -m venv .venv && $(BIN)/pip install -q -e '.[dev,spark-tests]'
	$(BIN)/pip freeze --exclude-editable > constraints.txt

system-packages: packages-for-test

packages-for-%:
	@PYTHON=$(PYTHON) deploy/install-test-packages $*

$(BIN)/pip: | packages-for-demo
	$(PYTHON) -m venv .venv

# pip compiles part of this extra.
.venv/has-dev: | packages-for-check

# .venv/has-EXTRA marks the project as installed with that extra.
.venv/has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e '.$(if $(filter product,$*),,[$*])'
	touch $@
