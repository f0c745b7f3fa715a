# Each target sets up what it needs, in a virtual environment inside the checkout.
PYTHON ?= python3
NEWEST_PYTHON ?= python3.14
BIN := .venv/bin
# What the tests of the core and the stores import, beside the package's own dependencies.
CORE_TEST_TOOLS := email-validator hypothesis langgraph numpy pandas pydantic pytest \
	pytest-timeout pytest-xdist python-dateutil pytz pyyaml starlette
# Tests start many processes, each of which would otherwise compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-lowest test-newest check format docs bench constraints clean

demo: .venv/.runtime
	$(BIN)/stepstream run examples/digest.py:graph --store demo.db --no-state

test: check
	$(BIN)/pytest -n 3 --dist worksteal -m 'not slow'

test-slow: .venv/.development
	$(BIN)/pytest -n 3 --dist worksteal -m slow

# The core and the stores, on the lowest versions of our dependencies that pyproject.toml allows.
test-lowest: .venv-lowest/.installed
	.venv-lowest/bin/pytest -n 3 --dist worksteal -m 'not slow' --ignore tests/engine/steps/test_typing.py \
		tests/channels tests/checkpoint tests/engine tests/modes

# The core, on the newest Python that we support. The other targets are run on the oldest.
test-newest: .venv-newest/.installed
	.venv-newest/bin/pytest -n 3 --dist worksteal -m 'not slow' --ignore tests/engine/steps/test_typing.py \
		--ignore tests/checkpoint/postgres tests/channels tests/checkpoint tests/engine tests/modes \
		tests/memory/test_ranking.py

check: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: .venv/.development
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# Builds the manual and the API reference into site/. Any warning, such as a broken link, fails it.
docs: .venv/.docs
	$(BIN)/python -m mkdocs build --strict

bench: .venv-bench/.peers
	@$(MAKE) --silent .venv-aegra/.installed || echo "Aegra could not be set up, for the reason above."
	.venv-bench/bin/python -m benchmarks $(ARGS)

# Pins the newest development set that pyproject.toml allows.
constraints: .venv/bin/uv
	$(BIN)/uv pip compile --quiet --upgrade --all-extras --group dev --group docs \
		--no-header --no-annotate --python-version 3.11 pyproject.toml --output-file constraints.txt

clean:
	rm -rf .venv .venv-aegra .venv-bench .venv-lowest .venv-newest demo.db* site

# The small chat model that the real-model tests serve with llama.cpp.
%/model.gguf: | .venv/.development
	$(BIN)/python -m tools.local_model $@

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

.venv/.docs: pyproject.toml constraints.txt | .venv/bin/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c constraints.txt --group docs
	touch $@

# The tests' own tools keep their pins. The floors go in last, so that nothing raises them.
.venv-lowest/.installed: pyproject.toml constraints.txt | .venv/bin/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --quiet --python .venv-lowest/bin/python -c constraints.txt $(CORE_TEST_TOOLS)
	$(BIN)/uv pip install --quiet --python .venv-lowest/bin/python --resolution lowest-direct \
		-r pyproject.toml --extra encryption --extra langchain --extra postgres -e .
	touch $@

.venv-newest/.installed: pyproject.toml constraints.txt | .venv/bin/uv
	$(BIN)/uv venv --quiet --clear --python $(NEWEST_PYTHON) .venv-newest
	$(BIN)/uv pip install --quiet --python .venv-newest/bin/python -c constraints.txt \
		$(CORE_TEST_TOOLS) -e '.[encryption,langchain,postgres,vectors]'
	touch $@

# Agent Framework pins an older msgspec than ours, so it goes in without its dependencies.
.venv-bench/.peers: pyproject.toml benchmarks/requirements.txt benchmarks/requirements-no-deps.txt \
		| .venv-bench/bin/uv
	.venv-bench/bin/uv pip install --quiet --python .venv-bench/bin/python \
		-e '.[all]' -r benchmarks/requirements.txt
	.venv-bench/bin/uv pip install --quiet --python .venv-bench/bin/python \
		--no-deps -r benchmarks/requirements-no-deps.txt
	touch $@

# Aegra needs Python 3.12, which comes from conda-forge.
.venv-aegra/.installed: benchmarks/requirements-aegra.txt | .venv-bench/bin/uv
	@command -v micromamba >/dev/null || { echo "Aegra's Python needs micromamba."; exit 1; }
	rm -rf .venv-aegra
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv-aegra --channel conda-forge python=3.12
	.venv-bench/bin/uv pip install --quiet --python .venv-aegra/bin/python --compile-bytecode -r $<
	touch $@
