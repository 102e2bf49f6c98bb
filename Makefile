PYTHON ?= python3
VENV ?= .venv
OLDEST ?= .venv-oldest
GPU_VENV ?= .venv-gpu
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-slow test-oldest test-gpu check-gpu wheels test-databases docs bench bench-data format

demo: $(VENV)/.has-dev
	$(BIN)/python examples/demo.py

# Each test worker has a core, so the libraries' own threads would only compete.
test: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports pyproject.toml benchmarks/.importlinter
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow"

test-slow: $(VENV)/.has-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

test-oldest: $(OLDEST)/.has-dev
	OMP_NUM_THREADS=1 $(OLDEST)/bin/pytest --numprocesses 2 --dist worksteal

test-gpu: $(GPU_VENV)/.has-gpu-checks
	$(GPU_VENV)/bin/python -c "import torch; assert torch.cuda.is_available(), 'torch finds no GPU'"
	OMP_NUM_THREADS=1 $(GPU_VENV)/bin/python -m pytest --numprocesses auto --maxprocesses 8 \
		--dist worksteal -m gpu tests/common/test_devices.py

check-gpu: test-gpu
	$(GPU_VENV)/bin/python -m benchmarks devices

# What check-gpu installs, for a machine without a network.
wheels:
	$(PYTHON) -m pip download --quiet --constraint constraints.txt \
		--dest $(or $(WHEELS),wheels) setuptools ".[gpu-checks]"

# Needs Debian's postgresql and mariadb-server, which it starts on loopback.
test-databases: $(VENV)/.has-dev $(VENV)/.has-databases
	$(BIN)/pytest tests/databases

docs: $(VENV)/.has-docs
	$(BIN)/sphinx-build --fail-on-warning --keep-going --quiet docs docs/_build

# For example: make bench ARGS="--quick additive"
# pytorch-ood comes without its torchvision, which does not import beside every torch.
bench: $(VENV)/.has-bench
	$(INSTALL) --no-deps pytorch-ood==0.4.0
	$(BIN)/python -m benchmarks $(ARGS)

bench-data: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.data.fetch

format: $(VENV)/.has-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

$(OLDEST)/.has-dev: pyproject.toml constraints-oldest.txt
	test -x $(OLDEST)/bin/python || $(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/pip install --quiet --constraint constraints-oldest.txt --editable ".[dev]"
	touch $@

# Without the constraints, so that an environment keeps the CUDA build that it has.
$(GPU_VENV)/.has-gpu-checks: pyproject.toml
	test -x $(GPU_VENV)/bin/python || $(PYTHON) -m venv $(GPU_VENV)
	$(GPU_VENV)/bin/python -m pip install --quiet \
		$(if $(WHEELS),--no-index --find-links $(WHEELS)) --editable ".[gpu-checks]"
	touch $@

$(VENV)/.has-%: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable ".[$*]"
	touch $@
