# Every target sets up what it needs in .venv. You need only Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
# More than there are cores to spare, since the long tests mostly wait.
JOBS ?= 4
WARM := nodescaler.cli.main, nodescaler.controller.process, nodescaler.providers.grpc.server, kopf, highspy, \
	numpy.ma, numpy.random, rich.table

.PHONY: demo test histories soak bench lint crds

demo: .venv/.sandbox
	@$(BIN)/nodescaler demo

test: .venv/.dev
	$(BIN)/pytest --numprocesses=$(JOBS) --dist=loadfile $(ARGS)

histories: .venv/.dev
	$(BIN)/python -m tests.histories $(ARGS)

soak: .venv/.dev
	$(BIN)/python -m tests.soak $(ARGS)

bench: .venv/.dev
	@$(BIN)/python -m tests.benchmarks $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

crds: .venv/.sandbox
	$(BIN)/nodescaler crds --output crds --reference docs/reference.md
	cp crds/*.yaml charts/nodescaler/crds/

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "nodescaler needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

# Only what the operator and the commands import is compiled, which is a small part of what is installed. It is done
# here since, with PYTHONDONTWRITEBYTECODE set, every start would take seconds to do it again.
.venv/.sandbox .venv/.dev: .venv/.%: pyproject.toml | $(BIN)/pip
	@echo "Installing nodescaler[$*] into .venv..."
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable '.[$*]'
	@$(BIN)/python -m compileall -q operator
	@PYTHONDONTWRITEBYTECODE= $(BIN)/python -c 'import $(WARM)'
	@touch $@ .venv/.sandbox
