import subprocess
import sys

KERNEL = """
from feedline.kernels.jit import kernel

@kernel
def twice(x):
    return x + x
"""
# Each saves its signature as if it had read the index just before the other wrote it.
RACE = """
from pathlib import Path
from doubling import twice
twice(1)
index, = Path().glob("__pycache__/*.nbi")
first = index.read_bytes()
index.unlink()
twice(1.5)
index.write_bytes(first)
"""
AFTER = "from doubling import twice; print(twice(2), sum(twice.stats.cache_hits.values()))"


def test_ranks_that_compile_other_types_at_once_do_not_overwrite_each_others_code(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    (tmp_path / "doubling.py").write_text(KERNEL)
    subprocess.run([sys.executable, "-c", RACE], cwd=tmp_path, check=True)
    assert subprocess.check_output([sys.executable, "-c", AFTER], cwd=tmp_path, text=True).split() == ["4", "1"]
