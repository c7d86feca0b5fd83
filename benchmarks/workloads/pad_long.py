"""Large batches of long rows, where the speed of copying counts most."""

from pathlib import Path

from benchmarks.pad_in_memory import padding_workload
from benchmarks.sentences import Sentences


def write(folder: Path) -> None:
    Sentences.draw(50_000, mean_length=230).save(folder)


WORKLOAD = padding_workload("50k rows of about 230 ids in memory", 256, write=write, target=5)
