# Each target sets up what it needs, in a virtual environment inside the checkout.
PYTHON ?= python3
BIN := .venv/bin
# Tests start many processes, each of which would otherwise compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow check format bench constraints clean

demo: .venv/.runtime
	$(BIN)/stepstream run examples/digest.py:graph --store demo.db

test: check
	$(BIN)/pytest -n 3 --dist worksteal -m 'not slow'

test-slow: .venv/.development
	$(BIN)/pytest -n 3 --dist worksteal -m slow

check: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: .venv/.development
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

bench: .venv-bench/.peers
	.venv-bench/bin/python -m benchmarks $(ARGS)

# Pins the newest development set that pyproject.toml allows.
constraints: .venv/bin/uv
	$(BIN)/uv pip compile --quiet --upgrade --all-extras --group dev --no-header --no-annotate \
		--python-version 3.11 pyproject.toml --output-file constraints.txt

clean:
	rm -rf .venv .venv-bench demo.db*

%/bin/uv:
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet uv

.PRECIOUS: %/bin/uv

.venv/.runtime: pyproject.toml constraints.txt | .venv/bin/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c constraints.txt -e .
	touch $@

.venv/.development: pyproject.toml constraints.txt | .venv/bin/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c constraints.txt -e '.[all]' --group dev
	touch $@

# Agent Framework pins an older msgspec than ours, so it goes in without its dependencies.
.venv-bench/.peers: pyproject.toml $(wildcard benchmarks/requirements*.txt) | .venv-bench/bin/uv
	.venv-bench/bin/uv pip install --quiet --python .venv-bench/bin/python \
		-e '.[all]' -r benchmarks/requirements.txt
	.venv-bench/bin/uv pip install --quiet --python .venv-bench/bin/python \
		--no-deps -r benchmarks/requirements-no-deps.txt
	touch $@
