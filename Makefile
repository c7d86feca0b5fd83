PYTHON ?= python3

.PHONY: demo test bench compare clean

demo: .venv-demo/ready
	.venv-demo/bin/python examples/demo.py $(if $(DATA),"$(DATA)")

test: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports
	.venv-test/bin/pytest $(ARGS)

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks $(ARGS)

compare: .venv-bench/ready
	.venv-bench/bin/pytest tests/comparison $(ARGS)

clean:
	rm -rf .venv-demo .venv-test .venv-bench

.venv-test/ready: GROUP = --group test
.venv-bench/ready: GROUP = --group bench

# Dependency groups need pip 25.1, which is newer than the one that Python 3.11 bundles.
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet "pip>=25.1"
	$(@D)/bin/python -m pip install --quiet --editable . $(GROUP)
	touch $@
