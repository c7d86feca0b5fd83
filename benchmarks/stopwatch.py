"""The time of whole Python processes."""

import os
import subprocess
import sys
import time
from functools import cache
from importlib.util import find_spec
from statistics import median

from benchmarks.figure import Figure


def process_seconds(code: str, **environment: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], env=os.environ | environment, check=True)
    return time.perf_counter() - start


def warm_process_seconds(code: str, repeats: int, **environment: str) -> float:
    return median([process_seconds(code, **environment) for _ in range(1 + repeats)][1:])


def against_torch(summary: str, seconds: float, limit: float, repeats: int) -> Figure:
    """`seconds` as a share of a process that only imports torch."""
    if not find_spec("torch"):
        return Figure(summary, None, limit, f"{seconds:.2f} s")
    torch = _torch_seconds(repeats)
    return Figure(summary, seconds / torch, limit, f"{seconds:.2f} s / {torch:.2f} s")


@cache
def _torch_seconds(repeats: int) -> float:
    return warm_process_seconds("import torch", repeats)
