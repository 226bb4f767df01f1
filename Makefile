PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
PIP = "$(BIN)/python" -m pip
export PATH := $(BIN):$(PATH)
# Container images set this, and every stage and test process would then compile its modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint install

demo: install
	"$(BIN)/petgate" demo

test: install
	"$(BIN)/pytest" -n 2 --dist loadfile --no-loadscope-reorder

lint: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
