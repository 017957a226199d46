# Every target sets up what it needs in .venv. You need only Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test soak lint crds

demo: .venv/.sandbox
	@$(BIN)/nodescaler demo

test: .venv/.dev
	$(BIN)/pytest $(ARGS)

soak: .venv/.dev
	$(BIN)/python -m tests.soak $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

crds: .venv/.sandbox
	$(BIN)/nodescaler crds --output crds --reference docs/reference.md

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "nodescaler needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

# Python compiles what it imports, which is a small part of what is installed.
.venv/.sandbox .venv/.dev: .venv/.%: pyproject.toml | $(BIN)/pip
	@echo "Installing nodescaler[$*] into .venv..."
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable '.[$*]'
	@touch $@ .venv/.sandbox
