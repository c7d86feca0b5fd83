"""A run of the benchmark as it is saved: its results, and what it takes to repeat them."""

import json
import os
import platform
import re
from dataclasses import asdict, dataclass, field
from importlib.metadata import distributions
from pathlib import Path
from typing import Self

import psutil

from benchmarks.figure import Figure
from benchmarks.race import Race, Result

LIBRARIES = {"feedline", "numba", "numpy", "pillow", "pyarrow", "simplejpeg", "ray"}
PEERS = {"datasets", "grain", "keras", "podium-nlp", "spdl", "tensorflow", "tfrecord", "torch", "torchdata", "zephon"}
PEERS |= {"litdata", "s3fs", "tokenizers", "transformers", "trl", "albumentations", "polars", "torchvision"}


def this_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")  # `platform.processor` names no model on Linux
    model = re.search(r"^model name\s*: (.+)", cpuinfo.read_text(), re.MULTILINE) if cpuinfo.exists() else None
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.processor()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB of memory, {platform.system()} on {platform.machine()}, "
        f"Python {platform.python_version()}"
    )


def installed_versions() -> dict[str, str]:
    versions = {package.name.lower().replace("_", "-"): package.version for package in distributions()}
    return {name: versions[name] for name in sorted((LIBRARIES | PEERS) & versions.keys())}


@dataclass(frozen=True)
class Run:
    command: str
    machine: str = field(default_factory=this_machine)
    versions: dict[str, str] = field(default_factory=installed_versions)
    races: dict[str, Race] = field(default_factory=dict)
    probes: dict[str, list[Figure]] = field(default_factory=dict)

    def figures(self) -> dict[str, list[Figure]]:
        """Those of the workloads that have more targets than their ratio, and those of the probes."""
        return {name: race.figures for name, race in self.races.items() if race.figures} | self.probes

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n", "utf-8")

    @classmethod
    def load(cls, path: Path) -> Self:
        saved = json.loads(path.read_text("utf-8"))
        races = {}
        for name, race in saved["races"].items():
            results = {side: Result(**result) for side, result in race["results"].items()}
            figures = [Figure(**figure) for figure in race.get("figures", ())]
            races[name] = Race(**race | {"results": results, "figures": figures})
        probes = {name: [Figure(**figure) for figure in figures] for name, figures in saved["probes"].items()}
        return cls(**saved | {"races": races, "probes": probes})
