"""Where work runs, how far ahead, and that nothing outlives the loop."""

import gc
import itertools
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

import numpy as np
import psutil
import pytest

import feedline as fl


def open_files(folder):
    return [file for file in psutil.Process().open_files() if file.path.startswith(str(folder))]


@pytest.fixture(params=["dataset", "mapped", "files", "filtered files", "generators"])
def source(request, tmp_path):
    if "files" in request.param:
        for name in "abc":
            (tmp_path / f"{name}.csv").write_text("x\n" + "1\n" * 30_000)
        stream = fl.stream(tmp_path)
        return stream.filter(bool) if "filtered" in request.param else stream
    if request.param == "generators":
        return fl.Stream.from_generator(itertools.count, seeds=range(3))
    return fl.as_dataset(range(10**6)).map(abs) if request.param == "mapped" else fl.as_dataset(range(10**6))


@pytest.mark.parametrize("ending", ["break", "exception", "interrupt", "close", "with", "collected"])
def test_no_thread_or_file_is_left(source, ending, new_threads, tmp_path):
    loader = fl.DataLoader(source, 4, True, shuffle_buffer=50)
    if ending == "break":
        for _ in loader:
            assert new_threads()
            break
    elif ending in ("exception", "interrupt"):
        error = ValueError if ending == "exception" else KeyboardInterrupt
        with pytest.raises(error):  # noqa: PT012
            for _ in loader:
                raise error
    else:
        batches = iter(loader)
        next(batches)
        if ending == "close":
            loader.close()
        elif ending == "with":
            with loader:
                pass
        else:
            cycle = [batches]
            cycle.append(cycle)
            del batches, loader, cycle
            gc.collect()
    assert not new_threads()
    assert not open_files(tmp_path)


def test_a_failing_map_leaves_nothing_even_while_its_exception_is_held(source, new_threads, tmp_path):
    with pytest.raises(ZeroDivisionError) as caught:
        list(fl.DataLoader(source.map(lambda row: 1 / 0), 4))
    assert caught.value.__traceback__
    assert not new_threads()
    assert not open_files(tmp_path)


@pytest.mark.parametrize("workers", [0, None])
def test_generators_are_closed_after_a_break(workers):
    closed = []

    def endless(seed):
        try:
            yield from itertools.count()
        finally:
            closed.append(seed)

    for _ in fl.DataLoader(fl.Stream.from_generator(endless, seeds=[5, 6]), 4, num_workers=workers):
        break
    assert sorted(closed) == [5, 6]


def test_passes_of_steps_keep_one_generator_running_until_the_loader_goes(new_threads):
    starts = []
    loader = fl.DataLoader(fl.Stream.from_generator(lambda seed: starts.append(seed) or itertools.count()), 2, steps=3)
    assert [row for _ in range(4) for batch in loader for row in batch.tolist()] == list(range(24))
    assert starts == [0]
    del loader
    assert not new_threads()


PROGRAM = """
import itertools, time, feedline as fl
rows = fl.Stream.from_generator(itertools.count, seeds=range(2)).map(lambda row: time.sleep({pause}) or [row])
held = iter(fl.DataLoader(rows, 4, pad=0))
next(held)
print("ready", flush=True)
{then}
"""


def test_a_process_exits_cleanly_with_a_pass_still_open():
    done = subprocess.run([sys.executable, "-c", PROGRAM.format(pause=0, then="")], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_ends_a_process_that_waits_for_data():
    program = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    program += PROGRAM.format(pause=0.05, then="for _ in held: pass")
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1].strip().endswith(b"KeyboardInterrupt")


class Owned:
    def __len__(self):
        return 64

    def __getitem__(self, index):
        return threading.get_ident()


def test_each_kind_of_code_runs_where_the_docs_say():
    def threads(source, **options):
        return {ident for batch in fl.DataLoader(source, 2, **options) for ident in batch.tolist()}

    here = {threading.get_ident()}
    mapped = fl.as_dataset(range(64)).map(lambda _: threading.get_ident())
    assert threads(Owned()) == threads(mapped, num_workers=0) == here
    assert len(threads(mapped) - here) == 1
    assert not threads(Owned(), num_workers=2, executor="threads") & here


def test_generators_and_workers_run_concurrently():
    meeting = threading.Barrier(3, timeout=30)
    stream = fl.Stream.from_generator(lambda seed: [(meeting.wait(), seed)[1]], seeds=range(3))
    assert [batch.tolist() for batch in fl.DataLoader(stream, 3)] == [[0, 1, 2]]
    rows = fl.as_dataset(range(3)).map(lambda row: (meeting.wait(), row)[1])
    assert len(list(fl.DataLoader(rows, 1, num_workers=3, executor="threads"))) == 3


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("prefetch", [1, 4])
def test_prefetch_runs_ahead_but_only_so_far(streamed, prefetch):
    made, calls = [], []
    source = fl.Stream.from_generator(lambda _: (made.append(n) or n for n in itertools.count()))
    source = (source if streamed else fl.as_dataset(range(10**6))).map(lambda row: calls.append(row) or row)
    batches = iter(fl.DataLoader(source, 10, prefetch=prefetch))
    next(batches)
    while len(calls) < 10 * (prefetch + 1):
        time.sleep(0.01)
    time.sleep(0.1)
    assert len(calls) <= 10 * (prefetch + 2)
    assert len(made) <= 10 * (prefetch + 4)


def test_a_streams_memory_does_not_grow_with_its_rows():
    def peak(size):
        stream = fl.Stream.from_generator(lambda _: ({"x": np.zeros(100)} for _ in range(size)))
        tracemalloc.start()
        try:
            for _ in fl.DataLoader(stream, 16, True, shuffle_buffer=100, num_workers=0):
                pass
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(500)  # loads the kernels
    assert peak(20_000) < 1.5 * peak(2000)


def test_closing_ends_a_filter_that_passes_no_more_rows():
    barren = threading.Event()

    def early(n):
        if n > 100:
            barren.set()
        return n < 6

    before = set(threading.enumerate())
    with fl.DataLoader(fl.Stream.from_generator(itertools.count).filter(early), 2) as loader:
        batches = iter(loader)
        assert next(batches).tolist() == [0, 1]
        assert barren.wait(60)
    assert set(threading.enumerate()) <= before
