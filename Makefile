PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
VENV := $(BIN)/python$(PYTHON_VERSION)
# If installed, it disables fsync, in which the tests would otherwise spend minutes.
EATMYDATA := $(shell command -v eatmydata)

.PHONY: install install-dev demo test test-cluster lint bench schema

install: .venv/installed
install-dev: .venv/installed-dev

.venv/installed: pyproject.toml $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev,server]'
	touch .venv/installed $@

# --clear replaces an environment that another Python version created.
$(VENV):
	@if $(PYTHON) -c 'import sys; sys.exit(not sys.version.startswith("$(PYTHON_VERSION)."))' 2>/dev/null; then \
		$(PYTHON) -m venv --clear .venv; \
	elif command -v uv >/dev/null; then \
		uv venv --clear --seed --python $(PYTHON_VERSION) .venv; \
	else \
		echo "searchlab needs Python $(PYTHON_VERSION): install it or uv (pipx install uv), or run make PYTHON=/path/to/python$(PYTHON_VERSION)" >&2; \
		exit 1; \
	fi

demo: install
	$(BIN)/searchlab sweep spaces/sahc.yaml

test: install-dev
	$(BIN)/searchlab install-cmdstan
	OMP_NUM_THREADS=1 $(EATMYDATA) $(BIN)/pytest -n 2 --dist worksteal -m 'not cluster'

# A cluster test waits for about half of its time, so three of them fit on two cores.
test-cluster: install-dev
	$(BIN)/pytest -n 3 --dist worksteal -m cluster tests/cluster

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

schema: install
	$(BIN)/python -c 'import json, searchlab.space.schema as s; print(json.dumps(s.Space.model_json_schema(), indent=1))' > spaces/schema.json

bench: install-dev
	$(BIN)/python -m benchmarks
