"""Worker processes start by any method, and end with the loop or with their parent."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import feedline as fl
from tests.leftovers import held, running, wait_for_end

posix = pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")

NOTEBOOK = """
import dataclasses, multiprocessing, os, sys
import feedline as fl

multiprocessing.set_start_method(sys.argv[1])
scale, count = 10, multiprocessing.Value("i", 0)

@dataclasses.dataclass
class Row:
    x: int
    pid: int

class Own:
    def __init__(self):
        self.count = count
    def __len__(self):
        return 4
    def __getitem__(self, index):
        with self.count.get_lock():
            self.count.value += 1
        return index

def scaled(x):
    return Row(x * scale, os.getpid())

rows = fl.as_dataset(Own()).map(lambda x: x + 1).map(scaled)
batches = list(fl.DataLoader(rows, 2, collate_fn=lambda rows: rows[::-1], num_workers=1))
assert all(type(row) is Row and row.pid != os.getpid() for batch in batches for row in batch)
print([[row.x for row in batch] for batch in batches], count.value)
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_lambdas_and_a_notebooks_functions_and_classes_run_under_each_start_method(method):
    done = python("-c", NOTEBOOK, method)  # like a notebook's, this __main__ has no file to import
    assert (done.stdout, done.stderr) == ("[[20, 10], [40, 30]] 4\n", "")


def test_a_spawned_workers_traceback_shows_the_line_of_the_users_function(tmp_path):
    (tmp_path / "train.py").write_text(
        "import multiprocessing, feedline as fl\n"
        "def inverse(row):\n"
        "    return 1 / row\n"
        "if __name__ == '__main__':\n"
        "    multiprocessing.set_start_method('spawn', force=True)\n"
        "    list(fl.DataLoader(fl.as_dataset(range(4)).map(inverse), 2, num_workers=1))\n"
    )
    assert 'train.py", line 3, in inverse\n    return 1 / row' in python(tmp_path / "train.py").stderr


@pytest.mark.parametrize("module", ["random", "numpy.random"])
def test_spawned_workers_draw_different_numbers_from_an_imported_function(module):
    script = (
        f"from {module} import random\n"
        "import multiprocessing, feedline as fl\n"
        "multiprocessing.set_start_method('spawn', force=True)\n"
        "loader = fl.DataLoader(fl.as_dataset(range(4)).map(lambda _: random()), 2, num_workers=2)\n"
        "print(len({number for batch in loader for number in batch.tolist()}))\n"
    )
    assert python("-c", script).stdout == "4\n"


def test_a_script_without_a_guard_gets_an_error_that_says_so_and_no_hang(tmp_path):
    (tmp_path / "train.py").write_text(
        "import multiprocessing, feedline as fl\n"
        "multiprocessing.set_start_method('spawn', force=True)\n"
        "class Own(list): pass\n"
        "list(fl.DataLoader(Own(range(10**6)), 2, num_workers=1))\n"
    )
    assert 'must stand under if __name__ == "__main__"' in python(tmp_path / "train.py").stderr.splitlines()[-1]


@pytest.mark.parametrize("ending", ["end", "break", "exception", "interrupt", "failure", "close", "collected", "stuck"])
@pytest.mark.parametrize("streamed", [False, True])
def test_no_process_thread_or_shared_memory_is_left(ending, streamed, new_threads):
    def work(row):
        time.sleep(3600 if ending == "stuck" and row > 1 else 0)
        return np.zeros(1 << 15) + 1 // (ending != "failure" or row < 9)

    source = fl.Stream.from_generator(lambda _: range(40)) if streamed else fl.as_dataset(range(40))
    loader = fl.DataLoader(source.map(work), 2, num_workers=2)
    gc.collect(1)
    children, handles = held()
    batches = iter(loader)
    next(batches)
    pids = [child.pid for child in multiprocessing.active_children()]
    assert len(running(pids)) == 2
    if ending == "end":
        list(batches)
    elif ending == "failure":
        with pytest.raises(ZeroDivisionError):
            list(batches)
    elif ending in ("exception", "interrupt"):
        error = ValueError if ending == "exception" else KeyboardInterrupt
        with pytest.raises(error):
            batches.throw(error)
    elif ending == "close":
        loader.close()
    elif ending == "collected":
        cycle = [batches]
        cycle.append(cycle)
        del batches, loader, cycle
        gc.collect()
    else:
        del batches
    assert not any(map(psutil.pid_exists, pids))
    assert not new_threads()
    assert multiprocessing.get_all_start_methods()[0] != "fork" or (held()[0] <= children and held()[1] <= handles)


PROGRAM = """
import multiprocessing, re, signal, time, feedline as fl
signal.signal(signal.SIGINT, signal.default_int_handler)
class Own:
    def __len__(self): return 99
    def __getitem__(self, row): return row and {work}
batches = iter(fl.DataLoader(Own(), 1, num_workers=2))
next(batches)
time.sleep(0.2)
print(*(child.pid for child in multiprocessing.active_children()), flush=True)
{then}
"""


def started(work, then):
    command = [sys.executable, "-c", PROGRAM.format(work=work, then=then)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True)
    pids = list(map(int, process.stdout.readline().split()))
    assert len(pids) == 2
    return process, pids


def test_a_program_that_ends_in_mid_pass_exits_with_status_0():
    process, pids = started("time.sleep(3600)", "")
    assert (process.communicate(timeout=60)[1], process.returncode) == (b"", 0)
    assert not running(pids)


@posix
def test_ctrl_c_gives_one_traceback_and_ends_the_workers():
    process, pids = started("time.sleep(3600)", "next(batches)")
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does; the group is this program's own
    assert process.communicate(timeout=60)[1].count(b"KeyboardInterrupt") == 1
    assert not running(pids)


@posix
def test_workers_end_with_a_killed_parent():
    holds_the_gil = "re.match('(a*)*b', 'a' * 99)"
    process, pids = started(holds_the_gil if psutil.LINUX else "time.sleep(3600)", "next(batches)")
    process.kill()
    left = wait_for_end(pids)
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    process.communicate(timeout=60)
    assert not left


@pytest.mark.skipif(multiprocessing.get_all_start_methods()[0] != "fork", reason="a server keeps its own pipes")
def test_a_skipped_record_of_a_stream_keeps_no_pipe_open(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"x": 0}\n{"x": cut\n{"x": 2}\n')
    rows = fl.stream(tmp_path / "rows.jsonl").map(dict)
    gc.collect()
    before = held()
    gc.disable()  # it would close the pipes too, but only some time later
    try:
        with pytest.warns(UserWarning, match="bad"), fl.DataLoader(rows, 3, num_workers=2, on_error="skip") as loader:
            assert [batch["x"].tolist() for batch in loader] == [[0, 2]]
        assert held() == before
    finally:
        gc.enable()
