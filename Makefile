PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-lowest

run: .venv/runtime
	@$(BIN)/reverie

test: .venv/development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.ci/typing $(BIN)/lint-imports --no-cache
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadgroup

# The tests again, on the oldest version of each dependency that pyproject.toml allows.
test-lowest:
	uv venv --clear --python $(PYTHON) .venv-lowest
	uv pip install --python .venv-lowest --resolution lowest-direct --all-extras -r pyproject.toml -e .
	uv pip install --python .venv-lowest --group development
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest -q -n 2 --dist loadgroup

.venv/runtime: pyproject.toml requirements/runtime.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -r requirements/runtime.txt -e .
	@touch $@

.venv/development: .venv/runtime requirements/development.txt
	$(BIN)/pip install -q -r requirements/development.txt
	@touch $@
