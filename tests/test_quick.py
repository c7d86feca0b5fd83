import os
import subprocess
import sys

from tests.pages import ROOT

TESTS = """
import pytest

@pytest.fixture(params="xy")
def store(request): ...

def test_plain(): ...

@pytest.mark.slow
def test_long(): ...

@pytest.mark.parametrize(("given", "expected"), [(0, 0), (1, 1), (0, 1)])
def test_table(given, expected): ...

@pytest.mark.parametrize("kind", "abc")
def test_product(store, kind): ...

@pytest.mark.parametrize("seed", range(7))
def test_seeded(seed): ...
"""


def test_a_quick_run_has_each_value_and_row_of_a_table_a_third_of_the_seeds_and_no_slow_test(tmp_path):
    (tmp_path / "test_a.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "tests.quick", "--quick", "--collect-only", "-q"]
    settings = {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | settings, text=True)
    found = [line.partition("::test_")[2] for line in output.splitlines() if "::" in line]
    tables, seeds = ["table[0-0]", "table[1-1]", "table[0-1]"], ["seeded[0]", "seeded[3]", "seeded[6]"]
    assert found == ["plain", *tables, "product[x-a]", "product[x-c]", "product[y-b]", *seeds]
    assert "(8 deselected)" in output
