"""Time feedline beside its peers, on seeded data in a temporary folder."""

import argparse
import importlib
import os
import pkgutil
import shlex
import tempfile
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from rich.console import Console

from benchmarks import probes, workloads
from benchmarks.offline import OFFLINE
from benchmarks.race import race
from benchmarks.report import figure_table, race_table, ratio_table
from benchmarks.run import Run

REPEATS = 5


def modules_of(package: ModuleType) -> dict[str, str]:
    names = (module.name for module in pkgutil.iter_modules(package.__path__))
    return {name.replace("_", "-"): f"{package.__name__}.{name}" for name in names}


def parse_arguments(known: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="workload", help=f"of {', '.join(known)} (all that are quick)")
    parser.add_argument("--repeats", type=int, default=REPEATS, help="timed epochs a side, at most (%(default)s)")
    parser.add_argument("--data", type=Path, default="../shared/data", help="the folder of real files (%(default)s)")
    parser.add_argument("--peers", nargs="*", metavar="PEER", help="race only the peers whose names begin so")
    parser.add_argument("--json", type=Path, help="also save the results to this file")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"no workload named {', '.join(unknown)}; choose from {', '.join(known)}")
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    return arguments


def command_of(arguments: argparse.Namespace) -> str:
    """With the arguments that bear on the figures, and so with no path."""
    repeats = [f"--repeats={arguments.repeats}"] if arguments.repeats != REPEATS else []
    peers = ["--peers", *arguments.peers] if arguments.peers is not None else []
    return shlex.join(["python", "-m", "benchmarks", *arguments.names, *repeats, *peers])


def measure(name: str, module: ModuleType, arguments: argparse.Namespace, run: Run, console: Console) -> None:
    with tempfile.TemporaryDirectory(prefix="feedline-benchmark-") as scratch:
        os.environ.update(OFFLINE, FEEDLINE_CACHE=f"{scratch}/feedline", HF_HOME=f"{scratch}/huggingface")
        folder = Path(scratch, "data")
        folder.mkdir()
        if module.__package__ == probes.__name__:
            run.probes[name] = list(module.measure(folder, arguments.repeats))
            return
        workload = module.WORKLOAD
        if arguments.peers is not None:
            peers = {peer: case for peer, case in workload.peers.items() if peer.startswith(tuple(arguments.peers))}
            workload = replace(workload, peers=peers)
        real_files = [arguments.data / workload.real_files] if workload.real_files else []
        if real_files and not real_files[0].exists():
            console.print(f"{name}: skipped, since there is no {real_files[0]} (see --data)\n")
            return
        workload.write(folder, *real_files)
        run.races[name] = race(workload, folder, arguments.repeats)
        console.print(race_table(name, run.races[name]))


def main() -> None:
    modules = modules_of(workloads) | modules_of(probes)
    arguments = parse_arguments(list(modules))
    console = Console(width=120, markup=False, highlight=False)
    run = Run(command_of(arguments))
    console.print(f"{run.machine}; medians of whole epochs, after one warm-up\n")

    for name in arguments.names or modules:
        module = importlib.import_module(modules[name])
        if not arguments.names and getattr(module, "BY_NAME_ONLY", False):
            console.print(f"{name}: runs only when it is named\n")
            continue
        measure(name, module, arguments, run, console)
        if arguments.json:  # after each, so that a failure late in a long run loses little
            run.save(arguments.json)

    if run.races:
        console.print(ratio_table(run.races))
    if figures := [figure for own in run.figures().values() for figure in own]:
        console.print(figure_table(figures))


if __name__ == "__main__":
    main()
