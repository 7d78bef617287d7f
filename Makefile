VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
is_right = $(1) -V 2>/dev/null | grep -qF 'Python $(VERSION).'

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
.venv/installed: requirements.lock pyproject.toml .python-version $(wildcard *.sh startup/*.p*)
	@test -x $(BIN)/pip || $(call is_right,$(PYTHON)) || { echo "error: Python $(VERSION) is needed: install it, or run make PYTHON=/its/path" >&2; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(call is_right,$(BIN)/python) || { echo "error: .venv is not of Python $(VERSION): remove it and run make again" >&2; exit 1; }
	$(BIN)/python -m pip install -q -c requirements.lock --upgrade pip
	$(BIN)/pip install -c requirements.lock torch cython numpy setuptools wheel
	$(BIN)/pip install --no-build-isolation -r requirements.lock
	$(BIN)/pip install -q --no-deps -e .
	touch $@
