import re
import tomllib
from pathlib import Path

import pytest

from tools.lowest import requirements

PYPROJECT = {
    "project": {"dependencies": ["numpy>=2"], "optional-dependencies": {"torch": ["torch >= 2.4, <3"]}},
    "dependency-groups": {"test": [{"include-group": "few"}, "moto[s3]"], "few": ["torch==2.13.0", "pytest>=8"]},
}


def test_dependencies_and_extras_are_pinned_and_test_tools_are_not():
    assert requirements(PYPROJECT) == ["numpy==2", "torch==2.4", "pytest>=8", "moto[s3]"]


def test_a_dependency_with_no_lower_bound_is_refused():
    with pytest.raises(SystemExit, match="'rich<20' has no lower bound"):
        requirements(PYPROJECT | {"project": {"dependencies": ["rich<20"], "optional-dependencies": {}}})


def test_every_dependency_of_feedline_has_a_lower_bound():
    pyproject = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    needed = pyproject["project"]["dependencies"]
    lowest = [re.split("[,;]", each)[0].replace(">=", "==") for each in needed]
    assert requirements(pyproject)[: len(needed)] == lowest
