PYTHON ?= python3
BIN := .venv/bin
EXAMPLES := transformer hidden_nan dynamic
EXAMPLE_FLAGS := --iree-hal-target-device=local --iree-hal-local-target-device-backends=llvm-cpu \
	--iree-llvmcpu-target-triple=x86_64-unknown-linux-gnu --iree-llvmcpu-target-cpu=x86-64-v3 --compile-to=stream
KERNEL_TESTS := $(foreach name,contractions differential scalar_ops tensor_ops,tests/hal/test_$(name).py)

# Without cached bytecode, each process that a test starts spends a second on compiling our sources.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint format snapshots docs examples bench vsix test-extension editors test-editors test-platforms

demo: .venv/.installed
	$(BIN)/dispatchlens profile examples/transformer.stream.mlir

test: .venv/.installed-dev
	$(BIN)/pytest -q -n auto

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.installed-dev
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

snapshots: .venv/.installed-dev
	$(BIN)/pytest -q tests/test_snapshots.py --snapshot-update

docs: .venv/.installed-dev
	$(BIN)/python -m tests.reference_pages

examples: .venv/.installed-dev
	for name in $(EXAMPLES); do \
		{ echo "// Made from $$name.mlir by \`make examples\`. IREE compiles it with:"; \
		  echo "//   iree-compile --compile-from=stream $$name.stream.mlir -o $$name.vmfb"; \
		  $(BIN)/iree-compile $(EXAMPLE_FLAGS) examples/$$name.mlir; } > examples/$$name.stream.mlir || exit 1; \
	done

bench: .venv/.installed-dev
	$(BIN)/pip install -q -e '.[bench]'
	$(BIN)/python -m benchmarks

vscode-extension/node_modules: vscode-extension/package-lock.json
	cd vscode-extension && npm ci --no-audit --no-fund
	touch $@

vsix: .venv/.installed vscode-extension/node_modules
	rm -rf vscode-extension/bundled
	$(BIN)/pip wheel -q --no-deps --wheel-dir vscode-extension/bundled .
	cd vscode-extension && npm run --silent package

test-extension: vscode-extension/node_modules
	cd vscode-extension && npm run --silent check

editors:
	tests/editors/install.sh .editors

test-editors: .venv/.installed-dev vsix editors
	PATH="$(CURDIR)/$(BIN):$(CURDIR)/.editors/bin:$$PATH" $(BIN)/pytest -q -n auto --maxprocesses 2 --dist worksteal -m editors tests/editors

test-platforms: .venv/.installed-dev
	tests/platforms/install.sh .platforms
	tests/platforms/run.sh .platforms windows tests/platforms
	tests/platforms/run.sh .platforms aarch64 $(KERNEL_TESTS)
	tests/platforms/run.sh .platforms aarch64_iree tests/platforms/test_aarch64_modules.py

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	$(BIN)/python -m compileall -q server hal analyses grammar native
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install -q --no-compile -e '.[dev]'
	touch $@
