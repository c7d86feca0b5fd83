PYTHON ?= python3
# The tests start many interpreters, each of which would compile feedline anew.
unexport PYTHONDONTWRITEBYTECODE
# A file's tests stay in one process, since some share a slow job. For more processes: make test ARGS="-n 8"
PARALLEL = -n 2 --dist loadfile --no-loadscope-reorder
# The test processes fill the cores, so torch's and NumPy's own threads would only spin.
pytest model lowest free-threaded released compare: export OMP_NUM_THREADS = 1

.PHONY: demo test types pytest model lowest free-threaded released bench compare docs clean

demo: .venv-demo/ready
	.venv-demo/bin/python examples/demo.py $(if $(DATA),"$(DATA)")

# mypy uses one core, so it runs beside the tests. ALL=1 adds the cases that tests/quick.py leaves out.
test: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/lint-imports
	$(MAKE) --no-print-directory -j2 types pytest

types: .venv-test/ready
	.venv-test/bin/mypy

pytest: .venv-test/ready
	.venv-test/bin/pytest $(PARALLEL) $(if $(ALL),,--quick) $(ARGS)

# The tests on the lowest versions that pyproject.toml allows, and on a free-threaded Python: PYTHON=python3.14t.
lowest free-threaded: %: .venv-%/ready
	$(<D)/bin/pytest $(PARALLEL) $(ARGS)

SEEDS ?= 0-1999
model: .venv-test/ready
	SEEDS=$(SEEDS) .venv-test/bin/pytest tests/model -n 2 $(ARGS)

released: .venv-test/ready
	.venv-test/bin/python -m tools.released $(PARALLEL) $(ARGS)

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks $(ARGS)

compare: .venv-bench/spacy-model
	.venv-bench/bin/pytest tests/comparison $(ARGS)

docs: .venv-test/ready .venv-docs/ready
	.venv-test/bin/python -m tools.reference
	.venv-test/bin/python -m tools.pictures
	.venv-test/bin/python -m benchmarks.publish
	NO_MKDOCS_2_WARNING=1 .venv-docs/bin/mkdocs build

clean:
	rm -rf .venv-demo .venv-test .venv-lowest .venv-free-threaded .venv-bench .venv-docs site

.venv-test/ready: GROUP = --group test --group drivers --no-compile
.venv-lowest/ready: GROUP = $$($(@D)/bin/python tools/lowest.py) --no-compile
.venv-free-threaded/ready: GROUP = --group free-threaded --no-compile
.venv-docs/ready: GROUP = --group docs --no-compile
.venv-bench/ready: GROUP = --group bench

# spaCy's English model is not on PyPI. It comes from conda-forge where micromamba is installed, else from its makers.
.venv-bench/spacy-model: .venv-bench/ready
	if command -v micromamba >/dev/null; then \
	  micromamba create --quiet --yes --no-deps --prefix "$(CURDIR)/$@-files" -c conda-forge spacy-model-en_core_web_sm=3.8 \
	  && cp -R $@-files/en_core_web_sm* $(@D)/lib/python*/site-packages; \
	else $(@D)/bin/python -m spacy download en_core_web_sm; fi
	touch $@

# Dependency groups need pip 25.1, which is newer than the one that Python 3.11 bundles.
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet "pip>=25.1"
	$(@D)/bin/python -m pip install --quiet --editable . $(GROUP)
	touch $@
