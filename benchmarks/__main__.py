"""Time feedline beside its peers, on seeded data in a temporary folder."""

import argparse
import importlib
import json
import os
import pkgutil
import platform
import tempfile
from dataclasses import asdict, replace
from importlib.metadata import distributions
from pathlib import Path
from types import ModuleType

from rich.console import Console

from benchmarks import probes, workloads
from benchmarks.offline import OFFLINE
from benchmarks.race import race
from benchmarks.report import figure_table, race_table, ratio_table


def modules_of(package: ModuleType) -> dict[str, str]:
    names = (module.name for module in pkgutil.iter_modules(package.__path__))
    return {name.replace("_", "-"): f"{package.__name__}.{name}" for name in names}


def parse_arguments(known: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="workload", help=f"of {', '.join(known)} (all that are quick)")
    parser.add_argument("--repeats", type=int, default=5, help="timed epochs a side, at most (%(default)s)")
    parser.add_argument("--data", type=Path, default="../shared/data", help="the folder of real files (%(default)s)")
    parser.add_argument("--peers", nargs="*", metavar="PEER", help="race only the peers whose names begin so")
    parser.add_argument("--json", type=Path, help="also save the results to this file")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"no workload named {', '.join(unknown)}; choose from {', '.join(known)}")
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    return arguments


def main() -> None:
    modules = modules_of(workloads) | modules_of(probes)
    arguments = parse_arguments(list(modules))
    console = Console(width=120, markup=False, highlight=False)
    machine = f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    console.print(f"{machine}; medians of whole epochs, after one warm-up\n")

    races, figures = {}, []
    for name in arguments.names or modules:
        module = importlib.import_module(modules[name])
        if not arguments.names and getattr(module, "BY_NAME_ONLY", False):
            console.print(f"{name}: runs only when it is named\n")
            continue
        with tempfile.TemporaryDirectory(prefix="feedline-benchmark-") as scratch:
            os.environ.update(OFFLINE, FEEDLINE_CACHE=f"{scratch}/feedline", HF_HOME=f"{scratch}/huggingface")
            folder = Path(scratch, "data")
            folder.mkdir()
            if module.__package__ == probes.__name__:
                figures += module.measure(folder, arguments.repeats)
                continue
            workload = module.WORKLOAD
            if arguments.peers is not None:
                peers = {name: case for name, case in workload.peers.items() if name.startswith(tuple(arguments.peers))}
                workload = replace(workload, peers=peers)
            real_files = [arguments.data / workload.real_files] if workload.real_files else []
            if real_files and not real_files[0].exists():
                console.print(f"{name}: skipped, since there is no {real_files[0]} (see --data)\n")
                continue
            workload.write(folder, *real_files)
            races[name] = race(workload, folder, arguments.repeats)
            console.print(race_table(name, races[name]))

    if races:
        console.print(ratio_table(races))
    if figures:
        console.print(figure_table(figures))
    if arguments.json:
        results = {
            "machine": machine,
            "workloads": {name: asdict(result) for name, result in races.items()},
            "figures": [asdict(figure) for figure in figures],
            "versions": dict(sorted((package.name, package.version) for package in distributions())),
        }
        arguments.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
