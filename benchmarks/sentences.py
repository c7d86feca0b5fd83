"""Labelled rows of word ids: Zipf's law over 100,000 words, and lognormal lengths."""

import string
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

WORDS = 100_000


def spelled_words(rng: np.random.Generator) -> np.ndarray:
    """A word for each id. Common ones are short, and one in two hundred has an accent."""
    spellings = {}
    while len(spellings) <= WORDS:
        size = 1 + rng.poisson(1 + 0.6 * np.log(1 + len(spellings)))
        word = "".join(rng.choice([*string.ascii_lowercase], size))
        spellings[word + ("é" if len(spellings) % 200 == 199 else "," if len(spellings) % 20 == 19 else "")] = None
    return np.array(list(spellings))


class Sentences(NamedTuple):
    """Row i is `ids[offsets[i]:offsets[i + 1]]`. Ids start at 1, which leaves 0 for padding."""

    ids: np.ndarray
    offsets: np.ndarray
    labels: np.ndarray

    @classmethod
    def draw(cls, rows: int, mean_length: float, sigma: float = 0.5) -> Self:
        rng = np.random.default_rng(0)
        lengths = rng.lognormal(np.log(mean_length) - sigma**2 / 2, sigma, rows).round().clip(1).astype(np.int64)
        frequencies = 1 / np.arange(1, WORDS + 1)
        ids = 1 + rng.choice(WORDS, lengths.sum(), p=frequencies / frequencies.sum())
        return cls(ids, np.append(0, lengths.cumsum()), rng.integers(2, size=rows))

    @classmethod
    def load(cls, folder: Path) -> Self:
        with np.load(folder / "sentences.npz") as arrays:
            return cls(**arrays)

    def save(self, folder: Path) -> None:
        np.savez(folder / "sentences.npz", **self._asdict())

    def rows(self) -> list[np.ndarray]:
        return np.split(self.ids, self.offsets[1:-1])

    def table(self):
        import pyarrow as pa

        return pa.table({"ids": pa.ListArray.from_arrays(self.offsets, self.ids), "label": self.labels})
