import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from feedline.cli.main import feedline

LENGTHS = [1 + row * 7 % 40 for row in range(200)]
ROWS = [{"ids": [3] * n, "y": "ab"[row % 4 == 0], "age": row if row % 10 else None} for row, n in enumerate(LENGTHS)]


@pytest.fixture
def rows(run):
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    return "rows.jsonl"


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
