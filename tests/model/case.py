"""One case: a seed's recipe, the objects that its code makes, and running its loader on some ranks."""

import os
import random
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

import feedline as fl
from tests.batches import run_ranks
from tests.model import options, sources, tables, transforms  # noqa: F401 (they fill the tables)
from tests.model.expected import shuffled
from tests.model.recipe import OPTIONS, Recipe

HEADER = """\
import pickle

import numpy as np
import pytest

import feedline as fl
from feedline.lm import Chat, Tokenize
from tests.model.case import places
from tests.model.user import *
"""

# Only here does the test reach inside: a few rows then cross the edges that otherwise take thousands, or megabytes.
SCALES = {
    "small_reads": (0.7, {"data.streams.cursors.FIXED_READ_ROWS": 5, "data.streams.packed.WINDOW": 3}),
    "large_files": (0.25, {"formats.decoded.SMALL_BYTES": 0, "formats.records.reader.CHUNK_BYTES": 97}),
    "large_row_groups": (0.5, {"formats.columnar.batches.SMALL_BATCH_BYTES": 0}),
    "wide_tables": (
        0.6,
        {
            "data.streams.prepared.LEAST_COLUMNS": 1,
            "formats.columnar.parquet._CODED_BYTES": 1000,
            "formats.columnar.batches.AHEAD_BYTES": 0,
            "columns.values.LONG": 1,
        },
    ),
    "many_labels": (0.5, {"columns.labels.FEW": 0}),
    "deep_joins": (0.5, {"data.datasets.concat.NESTED_LEVELS": 0}),
}
# Any other warning fails the case.
WARNINGS = (
    ".*(bad record|records (is|are) bad|its parts may share rows|selection of a mix with a length|select repeats"
    "|for having more than|leaves a part empty|no window|two sides of a cut|come from a shuffled split"
    "|to run the Pipeline)"
)
FIRST_ROWS = 36  # that are read of an endless stream


def draw(seed):
    """The recipe of a seed, and the model of its source. Its code needs a `monkeypatch`, and an empty folder."""
    rng = random.Random(seed)
    recipe = Recipe(rng, [HEADER])
    for name, (chance, constants) in SCALES.items():
        if rng.random() < chance:
            recipe.used.add(name)
            recipe.lines += [f"monkeypatch.setattr('feedline.{key}', {value})" for key, value in constants.items()]
    model = recipe.source(rng.choice([0, 1, 2, 2, 3, 3, 4, 5]), stream=rng.random() < 0.45)
    chosen = {}
    for name, entry in OPTIONS.items():
        if entry.when(model, chosen) and rng.random() < entry.weight:
            recipe.used.add(name)
            chosen |= entry.apply(recipe, model, chosen)
    # Every rank reads the whole of a stream, so many of them would only take time.
    world = rng.choice([1, 1, 2, 2, 3, 4] if model.stream else [1, 1, 2, 2, 3, 3, 4, 5, 8])
    recipe.lines += [
        f"source, world = {model.name}, {world}",
        f"options = dict({', '.join(f'{name}={code}' for name, code in chosen.items())})",
    ]
    return recipe, model


def place(path, record):
    return path and os.path.relpath(path), record


def places(errors):
    return {place(error.path, error.record) for error in errors}


class Refused(Exception):
    """The ranks cannot take equal steps, and the loader has said so."""


@dataclass(frozen=True)
class Pass:
    """One pass on all ranks: each step's batches, and the state after it."""

    steps: list
    states: list

    @property
    def batches(self):
        return [batch for step in self.steps for batch in step]


@dataclass(frozen=True)
class Case:
    seed: int
    model: object
    source: object
    world: int
    options: dict

    @classmethod
    def built(cls, seed, monkeypatch):
        recipe, model = draw(seed)
        code = "\n".join(recipe.lines)
        print(f"# seed {seed}\n{code}")
        names = {"__name__": "__main__", "monkeypatch": monkeypatch}  # so its functions are pickled as a script's are
        exec(compile(code, f"<seed {seed}>", "exec"), names)
        return cls(seed, model, names["source"], names["world"], {"num_workers": 0, **names["options"]})

    def but(self, world=None, **changes):
        return replace(self, world=world or self.world, options={**self.options, **changes})

    def loader(self, shard=False):
        return fl.DataLoader(self.source, shard=shard, **self.options)

    def run(self, state=None):
        try:
            return Pass(*run_ranks(self.loader, self.world, state))
        except ValueError as error:
            if "fill_last" in str(error) and "drop_last" in str(error):
                assert not any(map(self.options.get, ["drop_last", "fill_last", "steps"]))
                raise Refused from error
            raise
        except fl.DataError as error:
            if self.model.faults and self.world > 1 and "every record of this rank's batch" in str(error):
                raise Refused from error
            raise

    @cached_property
    def first_pass(self):
        """None if it is refused."""
        try:
            return self.run()
        except Refused:
            return None

    @cached_property
    def _epochs(self):
        return {}

    def epoch(self, epoch):
        """The rows of one of the data's epochs, on one rank with no workers."""
        if epoch not in self._epochs:
            with self.but(steps=None, drop_last=False, fill_last=None).loader() as loader:
                loader.set_epoch(epoch)
                rows = (row for batch in loader for row in self.rows([batch]))
                self._epochs[epoch] = list(islice(rows, FIRST_ROWS if self.model.endless else None))
        return self._epochs[epoch]

    def expected(self, epoch):
        """The model's rows for that epoch of the loader."""
        model, given = self.model, self.options
        shuffle = given.get("shuffle", False)
        rows = model.expect(epoch, shuffle and model.stream)
        if not model.stream:
            rows = rows.at(
                shuffled(model.size, epoch, shuffle=shuffle, seed=given["seed"], weights=given.get("weights"))
            )
        if "bucket_by" in given or "group_by" in given or (shuffle and model.stream):
            rows = replace(rows, ordered=False)
        if model.endless:
            rows = rows.first(FIRST_ROWS) if rows.ordered else rows.some(FIRST_ROWS, unbounded=True)
        if most := self.pad and (self.pad.length or self.pad.max_length):
            kept = slice(most) if self.pad.keep == "first" else slice(-most, None)
            rows = rows.mapped(lambda values: {**values, "input_ids": values["input_ids"][kept]})
        return rows

    @property
    def pad(self):
        pad = self.options.get("pad")
        return None if pad is None else fl.Pad(0) if pad == 0 else pad.get("input_ids", fl.Pad(0))

    @property
    def padded_names(self):
        pad = self.options.get("pad")
        names = ("input_ids", "position_ids", "segment_ids") if pad == 0 else next(iter(pad or [()]))
        return [names] if isinstance(names, str) else names

    @property
    def drops_groups(self):
        return bool("group_by" in self.options and self.options.get("drop_last") and "max_tokens" not in self.options)

    def rows(self, batches, repeats=False):
        """The batches' rows as plain values, without padding, and without the repeats that `fill_last` marks."""
        rows = []
        for batch in batches:
            columns = {name: [plain_value(value) for value in column] for name, column in batch.items()}
            if self.pad:
                self._unpad(columns)
            real = columns.pop("real", None)
            made = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
            rows += made if real is None or repeats else [row for row, kept in zip(made, real, strict=True) if kept]
        return rows

    def _unpad(self, columns):
        """Checks the padding as it removes it. No token is 0."""
        pad = self.pad
        lengths = [np.count_nonzero(ids) for ids in columns["input_ids"]]
        width = pad.length or -(-max(lengths) // pad.multiple_of) * pad.multiple_of

        def padded(values):
            gap = (0,) * (width - len(values))
            return values + gap if pad.side == "right" else gap + values

        for name in self.padded_names:
            for row, (values, length) in enumerate(zip(columns.get(name, ()), lengths, strict=False)):
                columns[name][row] = values[:length] if pad.side == "right" else values[len(values) - length :]
                assert padded(columns[name][row]) == values
        if pad.attention_mask:
            assert columns.pop("attention") == [padded((1,) * length) for length in lengths]
        if pad.lengths:
            assert columns.pop("lengths") == lengths


def plain_value(value):
    """Hashable, and with None for NaN."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list):
        return tuple(item if item == item else None for item in value)
    return value if value == value else None
