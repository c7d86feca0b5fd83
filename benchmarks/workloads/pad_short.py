"""Small batches of short rows, where the cost of a batch's hand-off counts most."""

from pathlib import Path

from benchmarks.pad_in_memory import padding_workload
from benchmarks.sentences import Sentences


def write(folder: Path) -> None:
    Sentences.draw(300_000, mean_length=19).save(folder)


WORKLOAD = padding_workload("300k rows of about 19 ids in memory", 32, write=write, target=20)
