"""Compiling kernels, and keeping their machine code. Each run is a new process, which must load or compile."""

import fcntl
import os
import pty
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from numba import TypingError, int64

from feedline.kernels import machine_code
from feedline.kernels.compiler import NOTICE
from feedline.kernels.jit import kernel

KERNEL = """
from feedline.kernels.jit import kernel

@kernel
def _plus(x, y):
    return x + y

@kernel
def twice(x):
    return _plus(x, x) + _plus(0, 0)
"""
RUN = "from doubling import twice; print(twice(2), 'loaded' if twice.stats.cache_hits else 'compiled')"
# As for a folder that is mounted read-only, which permissions cannot imitate for the superuser.
READ_ONLY = """
import tempfile
def refuse(*arguments, **options):
    raise OSError(30, "Read-only file system")
tempfile.TemporaryFile = refuse
"""
portable = pytest.mark.skipif(not machine_code.portable_settings(), reason="this processor has no AVX2")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "kernels"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "doubling.py").write_text(KERNEL)

    def run(code=RUN, before=(), stderr=None, **settings):
        command = [*before, sys.executable, "-B", "-c", code]
        return subprocess.check_output(command, env=os.environ | settings, text=True, stderr=stderr).strip()

    return run


def test_code_is_kept_for_each_type_until_it_is_damaged_or_its_source_changes(run, tmp_path):
    assert run(RUN + "; twice(1.5)") == "4 compiled"
    files = list((tmp_path / "kernels/feedline").iterdir())
    assert len(files) == 2  # and none for the callee
    assert run() == "4 loaded"
    for file in files:
        file.write_bytes(file.read_bytes()[:-9])
    assert run() == "4 compiled"
    (tmp_path / "doubling.py").write_text(KERNEL.replace("x + y", "x + y + 1"))
    assert run() == "6 compiled"


def test_of_processes_that_lack_a_kernel_at_once_one_compiles_it(run, tmp_path):
    ready = """
import os, pathlib, time, doubling
pathlib.Path(f"ready-{os.getpid()}").touch()
while len(list(pathlib.Path().glob("ready-*"))) < 3:
    time.sleep(0.01)
"""
    with ThreadPoolExecutor(3) as ranks:
        assert sorted(ranks.map(run, [ready + RUN] * 3)) == ["4 compiled", "4 loaded", "4 loaded"]
    assert len(list((tmp_path / "kernels/feedline").iterdir())) == 1


def test_a_kernel_that_fails_or_whose_compiler_is_stopped_holds_up_no_other_process(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(machine_code, "TURN_SECONDS", 0.1)

    @kernel
    def halved(x):
        return x // 2

    with pytest.raises(TypingError):
        halved(None)
    assert not list((tmp_path / "feedline").iterdir())
    name = halved._cache._name((int64,), halved.targetctx.codegen().magic_tuple())
    with (tmp_path / "feedline" / f"{name}.lock").open("w") as stopped:
        fcntl.flock(stopped, fcntl.LOCK_EX)
        assert halved(4) == 2
    assert (tmp_path / "feedline" / name).exists()


def test_a_terminal_is_told_once_of_compiling_and_never_of_loading(run):
    ours, theirs = pty.openpty()
    for _ in range(2):
        run(RUN + "; twice(1.5)", stderr=theirs)
    assert os.read(ours, 9999).decode().strip() == NOTICE
    os.close(ours)
    os.close(theirs)


@portable
@pytest.mark.slow
def test_compiled_code_serves_another_processor_with_avx2_where_nothing_can_be_written(run, tmp_path):
    command = [sys.executable, "-c", "from feedline.cli.main import feedline; feedline()", "compile", "--json", "--"]
    assert '"kernels": 1, "portable": true' in run(before=command)
    haswell = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": machine_code.PORTABLE_FEATURES + ",+pclmul"}
    assert run(READ_ONLY + RUN, **haswell) == "4 loaded"
    assert run(READ_ONLY + RUN, NUMBA_CPU_NAME="nehalem", NUMBA_CPU_FEATURES="+sse4.2") == "4 compiled"
    assert len(list((tmp_path / "kernels/feedline").iterdir())) == 1
