PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench

demo: $(VENV)/.installed-demo
	"$(BIN)/python" examples/demo.py

test: $(VENV)/.installed-test
	"$(BIN)/python" -m pytest -n 2

lint: $(VENV)/.installed-lint
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

bench: $(VENV)/.installed-bench
	"$(BIN)/python" -m benchmarks

# pip's script comes last, so an environment that was left half made is made again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "bigpca needs Python 3.11 or later. Name one: make PYTHON=python3.13")'
	$(PYTHON) -m venv "$(VENV)"

# One stamp for each extra. The install is editable, so only pyproject.toml can outdate it.
$(VENV)/.installed-lint: MORE := ,all
$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	"$(BIN)/python" -m pip install --disable-pip-version-check --editable ".[$*$(MORE)]"
	@touch "$@"
