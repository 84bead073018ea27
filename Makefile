# `make demo` and `make test` set up everything that they need.

VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 4
KERNEL_TESTS := tests/kernel tests/gpu tests/shaders tests/graph tests/sampler/test_tree.py

.PHONY: demo test test-full lint tools lock

demo: $(READY)
	$(BIN)/filbert sample models/eight_schools.model models/eight_schools.json --seed 1

# The first run gives lavapipe subgroups of 4, where it has 8 by default.
test: lint tools
	LP_NATIVE_VECTOR_WIDTH=128 $(PYTEST) $(KERNEL_TESTS) -k "not cpu"
	$(PYTEST)
	$(BIN)/python scripts/check_install.py wheel

test-full: test
	@scripts/install-packages postgresql
	$(PYTEST) -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

tools:
	@scripts/install-packages libvulkan1 mesa-vulkan-drivers spirv-tools vulkan-validationlayers chromium

$(READY): pyproject.toml requirements-dev.txt
	test -x $(BIN)/python || "$$(scripts/find-python)" -m venv $(VENV)
	$(BIN)/python -m pip install -q -c requirements-dev.txt -e ".[dev]"
	touch $@

# Pins the newest versions that fit together.
lock:
	"$$(scripts/find-python)" -m venv --clear build/lock
	build/lock/bin/python -m pip install -q -e ".[dev]"
	build/lock/bin/python -m pip freeze --exclude-editable > requirements-dev.txt
