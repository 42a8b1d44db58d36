PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

# The tests start the command line hundreds of times, and each start would compile it anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint soak bench install system-packages

demo: $(INSTALLED)
	$(BIN)/python examples/demo/demo.py

# Most tests wait on a server or a child process, so there are more workers than a small machine has cores.
test: lint system-packages
	$(BIN)/pytest --numprocesses 4 --dist worksteal $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: $(INSTALLED) system-packages
	$(BIN)/python -m tests.soak $(ARGS)

bench: $(INSTALLED) system-packages
	$(BIN)/python -m benchmarks $(ARGS)

install: $(INSTALLED)

system-packages:
	@sh tests/servers/install.sh

$(INSTALLED): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit("Streamer needs Python 3.11 or later: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --requirement requirements.lock --editable .
	touch $@
