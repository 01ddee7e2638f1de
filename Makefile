PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CONSTRAINTS ?= constraints.txt

.PHONY: demo test test-all lint bench docs

demo: $(VENV)/installed
	$(BIN)/python -m examples.shop.demo

test: $(VENV)/installed tests/node/node_modules
	$(BIN)/python -m pytest -n 4 --dist loadgroup $(ARGS)

test-all:
	$(MAKE) test ARGS="--all $(ARGS)"

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed
	$(BIN)/python -m benchmarks $(ARGS)

docs: $(VENV)/installed
	$(BIN)/mkdocs build --strict --quiet

$(VENV)/installed: pyproject.toml $(CONSTRAINTS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint $(CONSTRAINTS) \
		--editable '.[all]' --group test --group lint --group bench --group docs
	touch $@

# Without npm, the tests that need these packages skip.
tests/node/node_modules: tests/node/package.json
	if command -v npm >/dev/null; then cd tests/node && npm install --silent --no-package-lock && touch node_modules; fi
