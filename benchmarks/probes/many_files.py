"""How many of ten thousand files are open at once. Together they are too large to be read into memory."""

from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.figure import Figure
from benchmarks.watching import peak

FILES, ROWS_EACH, LIMIT = 10_000, 30, 36


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    text = "word " * 200
    for number in range(FILES):
        rows = range(number * ROWS_EACH, (number + 1) * ROWS_EACH)
        (folder / f"{number:05}.jsonl").write_text("".join(f'{{"row": {row}, "text": "{text}"}}\n' for row in rows))
    for opener in ("read", "stream"):
        before, highest, seconds = peak(handles, opener, folder, FILES * ROWS_EACH)
        detail = f"{highest - before} open; {seconds:.1f} s"
        yield Figure(f"{opener} of 10,000 files: open at once / {LIMIT}", (highest - before) / LIMIT, 1, detail)


def handles(process: psutil.Process) -> int:
    return process.num_fds() if psutil.POSIX else len(process.open_files())
