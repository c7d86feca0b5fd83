import subprocess
import sys

import pytest

from feedline.storage.publish import build_once, cache_folder, scratch

DIES = """
import os, pathlib, sys
from feedline.storage.publish import build_once
build_once(pathlib.Path(sys.argv[1]), lambda path: (path.write_text("half"), os._exit(9)))
"""


def test_a_job_that_died_while_building_leaves_no_file_and_blocks_no_other(tmp_path):
    path = tmp_path / "index"
    assert subprocess.run([sys.executable, "-c", DIES, path]).returncode == 9
    assert not path.exists()
    build_once(path, lambda partial: partial.write_text("whole"))
    assert path.read_text() == "whole"
    assert not list(tmp_path.glob("*.partial"))


def test_a_valid_file_is_kept_and_another_replaced(tmp_path):
    path = tmp_path / "index"
    path.write_text("old")
    build_once(path, lambda _: pytest.fail("built again"))
    build_once(path, lambda partial: partial.write_text("new"), is_valid=lambda path: path.read_text() == "new")
    assert path.read_text() == "new"


def test_a_folder_that_cannot_be_made_names_the_variable(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.raises(OSError, match="FEEDLINE_CACHE"):
        build_once(cache_folder() / "index", lambda path: path.touch())


def test_scratch_clears_what_a_dead_job_left_and_nothing_else(tmp_path):
    path = tmp_path / "[a].jsonl"
    code = "import os, pathlib, sys; from feedline.storage.publish import scratch\n"
    code += "with scratch(pathlib.Path(sys.argv[1])) as folder: (folder / 'half').touch(); os._exit(9)"
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == 9
    (dead,) = tmp_path.glob("*.partial")
    mine = tmp_path / ".[a].jsonl.mine.partial"
    mine.touch()
    with scratch(path) as living, scratch(path) as other:
        assert set(tmp_path.glob("*.partial")) == {mine, living, other}
        assert not dead.with_suffix(".lock").exists()
    assert list(tmp_path.iterdir()) == [mine]
