import subprocess
import sys

import pytest

from tests import warm
from tests.pages import ROOT


@pytest.fixture(scope="session")
def run():
    """Run a command, by default with this Python, and return what it printed."""

    def run(*arguments, program=(sys.executable,), **options) -> str:
        done = subprocess.run([*program, *arguments], capture_output=True, text=True, timeout=240, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def example():
    """Run a program of examples/, and return what it printed."""
    return lambda name, *arguments, **options: warm.run(ROOT / "examples" / name, *arguments, **options).stdout
