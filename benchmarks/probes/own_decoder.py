"""Whole jobs with feedline's own JPEG decoder, beside the same jobs with simplejpeg alone.

The decoder is a second one to maintain, so it stays only while it makes them 15% faster.
"""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.digest import digest, require_same, whole_rows
from benchmarks.figure import Figure
from benchmarks.side import fresh_process
from benchmarks.workload import Case
from benchmarks.workloads import jpeg, jpeg_antialias, phone_photos

GAIN = 1.15


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    small, large = folder / "small", folder / "large"
    for module, files in (jpeg, small), (phone_photos, large):
        files.mkdir()
        module.WORKLOAD.write(files)
    jobs = {"jpeg": (jpeg, small), "jpeg-antialias": (jpeg_antialias, small), "phone-photos": (phone_photos, large)}
    for name, (module, files) in jobs.items():
        with fresh_process() as process:
            (ours, our_cpu), (theirs, their_cpu) = process.submit(
                time_both, module.WORKLOAD.feedline, files, repeats
            ).result()
        detail = f"{ours:.2f} s / {theirs:.2f} s; CPU time {our_cpu:.2f} s / {their_cpu:.2f} s"
        yield Figure(f"{name} with our JPEG decoder / with simplejpeg", ours / theirs, round(1 / GAIN, 2), detail)


def time_both(case: Case, folder: Path, repeats: int) -> list[list[float]]:
    """For each decoder, an epoch's time on the clock and on the processor."""
    sides = {
        "our decoder": nullcontext(),
        "simplejpeg": mock.patch("feedline.image.encoded.decode_window", return_value=False),
    }
    epochs, digests, seconds = {name: case(folder) for name in sides}, {}, {name: [] for name in sides}
    for name, decoder in sides.items():
        with decoder:
            digests[name] = digest(epochs[name](0), whole_rows)
    require_same(digests)
    for epoch in range(1, repeats + 1):
        for name, decoder in sides.items():
            with decoder:
                start, cpu = time.perf_counter(), time.process_time()
                deque(epochs[name](epoch), maxlen=0)
                seconds[name].append((time.perf_counter() - start, time.process_time() - cpu))
    return np.median(list(seconds.values()), axis=1).tolist()
