import json

import pytest
from click.testing import CliRunner

from feedline.cli.main import feedline


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command in a folder of its own, and lets no exception through unseen."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(feedline, list(map(str, arguments)), catch_exceptions=False, color=True)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def report(run):
    return lambda *arguments, status=0: json.loads(run(*arguments, "--json", status=status).stdout)
