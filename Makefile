PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test faults gpu setup

demo: setup
	$(BIN)/memfusion demo

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/shellcheck .ci/run *.sh examples/*/*.sh examples/*/*.sbatch
	$(BIN)/python -m compileall -q fairseq_memfusion
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

faults: setup
	$(BIN)/python -u tests/faults.py

gpu: setup
	$(BIN)/python benchmarks/gpu.py

setup: .venv/installed

# fairseq compiles against torch. With torch in place first, its build fetches no second one.
.venv/installed: requirements.lock pyproject.toml preprocess.sh train.sh evaluate.sh
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info[:2] <= (3, 13) else "Python 3.11 to 3.13 is needed: run make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c requirements.lock --upgrade pip
	$(BIN)/pip install -c requirements.lock torch cython numpy setuptools wheel
	$(BIN)/pip install --no-build-isolation -r requirements.lock
	$(BIN)/pip install -q --no-deps -e .
	touch $@
