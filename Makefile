PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: lab test notebooks soak lint

lab: $(VENV)/.installed
	$(BIN)/gpubench lab --folder notebooks $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not (notebook or browser or soak)" $(ARGS)

notebooks: $(VENV)/.installed-dev
	$(BIN)/pytest -m "notebook or browser" --durations 0 $(ARGS)

soak: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m soak
	$(BIN)/python benchmarks/soak.py --short $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.installed
