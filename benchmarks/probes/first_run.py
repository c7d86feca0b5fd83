"""A whole process that takes its first batch before any kernel has been compiled, beside the same in release 0.1.0."""

import io
import subprocess
import tarfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.figure import Figure
from benchmarks.stopwatch import process_seconds

ROOT, RELEASE = Path(__file__).parents[2], "fc41bd3"
NOISE = 1.2  # the aim is 1, which two equal timings miss half of the time
PIPELINE = "im.Pipeline('image', im.Decode(), im.RandomResizedCrop(224), im.RandomFlip())"
JOBS = {
    "JSONL": "rows, pad = fl.read('{}/a.jsonl'), dict(ids=0)",
    "TFRecord": "rows, pad = fl.read('{}/a.tfrecord'), dict(ids=0)",
    "JPEG": f"import feedline.image as im; rows, pad = fl.read('{{}}/photos').map({PIPELINE}), None",
}


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    write(folder)
    earlier, runs = checked_out(folder / "release"), iter(range(1000))

    def seconds(job: str, kernels: Path | None = None, **settings: str) -> float:
        code = f"import feedline as fl; {JOBS[job].format(folder)}; next(iter(fl.DataLoader(rows, 32, True, pad=pad)))"
        empty = folder / f"run-{next(runs)}"
        caches = {"NUMBA_CACHE_DIR": str(kernels or empty / "kernels"), "FEEDLINE_CACHE": str(empty / "data")}
        return process_seconds(code, **caches, **settings)

    for job in JOBS:
        summary = f"first batch of {job}, first run ever / that of {RELEASE}"
        if earlier is None:
            yield Figure(summary, None, 0.33, f"{seconds(job):.1f} s")
            continue
        pairs = [(seconds(job), seconds(job, PYTHONPATH=earlier)) for _ in range(min(repeats, 2))]
        now, before = map(median, zip(*pairs, strict=True))
        yield Figure(summary, now / before, 0.33, f"{now:.1f} s / {before:.1f} s")

    image, own = folder / "image", folder / "own"
    command = "from feedline.cli.main import feedline; feedline(['compile'])"
    building = process_seconds(command, NUMBA_CACHE_DIR=str(image))
    built = sorted(image.rglob("*"))
    for job in JOBS:
        seconds(job, own)
        pairs = [(seconds(job, image), seconds(job, own)) for _ in range(repeats)]
        portable, cached = map(median, zip(*pairs, strict=True))
        if sorted(image.rglob("*")) != built:
            raise AssertionError(f"feedline compile left out a kernel of {job}")
        summary = f"first batch of {job}, after feedline compile ({building:.0f} s) / with this processor's kernels"
        yield Figure(summary, portable / cached, NOISE, f"{portable:.2f} s / {cached:.2f} s")


def write(folder: Path) -> None:
    import numpy as np
    from PIL import Image

    import feedline as fl

    rng = np.random.default_rng(0)
    rows = [{"ids": rng.integers(0, 1000, 1 + row % 30), "label": row % 2, "text": f"row {row}"} for row in range(1000)]
    for name in "a.jsonl", "a.tfrecord":
        fl.write(rows, folder / name)
    for number in range(64):
        path = folder / f"photos/{number % 2}/{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 255, (12, 16, 3), np.uint8)).resize((500, 375)).save(path, quality=90)


def checked_out(folder: Path) -> str | None:
    """Where that release's source is; None outside a clone that has it."""
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        return None
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return str(folder / "src")
