"""`feedline compile`: the kernels, built ahead for an image that runs on other machines."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from feedline.cli.terminal import command, count, say, show_json
from feedline.executors.cores import default_threads


@command
@click.argument("program", nargs=-1)
def compile(program: Sequence[str], as_json: bool) -> None:
    """Compile the kernels ahead, as in a container's build.

    It runs small jobs of every kind. The code serves any x86-64 processor with AVX2, also where it cannot be written.
    For your own job's kernels alone, give its command, as in: feedline compile -- python train.py --steps 1
    """
    from feedline.cli import small_jobs
    from feedline.kernels import machine_code

    folder, settings = machine_code.writable_folder(), machine_code.portable_settings()
    if folder is None:
        tried = " or ".join(map(str, machine_code.folders()))
        raise PermissionError(f"cannot write to {tried}. Run it as the user who installed feedline.")
    if program:
        _run(program, settings)
    else:
        with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(default_threads()) as processes:
            own = settings | {"FEEDLINE_CACHE": str(Path(scratch, "cache"))}
            jobs = [[sys.executable, "-m", small_jobs.__name__, name, scratch] for name in small_jobs.possible()]
            list(processes.map(_run, jobs, [own] * len(jobs)))
    kernels = machine_code.saved(folder)
    if as_json:
        show_json({"folder": str(folder), "kernels": kernels, "portable": bool(settings)})
    else:
        serves = "any x86-64 processor with AVX2" if settings else "this kind of processor alone, as it has no AVX2"
        say(f"Compiled for {serves}. {folder} holds {count(kernels, 'kernel')}.")


def _run(program: Sequence[str], settings: dict[str, str]) -> None:
    # A program's output goes to standard error, so that --json writes nothing but JSON.
    if status := subprocess.run(program, env=os.environ | settings, stdout=2).returncode:
        raise ChildProcessError(f"{subprocess.list2cmdline(program)} ended with the status {status}.")
