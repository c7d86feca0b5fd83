"""What is known of a source without reading it, and how transforms and joins change that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from feedline.columns.layout import Name
from feedline.columns.padding import Pad
from feedline.data.neighbours import Neighbours
from feedline.data.transforms.transform import Classes, Transform
from feedline.errors import quoted, warn


@dataclass(frozen=True)
class Traits:
    """What is known of a source without reading it."""

    functions: bool = False  # reading it calls a user's function
    objects: bool = False  # reading it calls a user's own dataset object
    random: int = 0  # how many random transforms it has
    classes: Classes = field(default_factory=dict)
    pads: Mapping[Name, Pad] = field(default_factory=dict)  # how a loader pads these columns unless it is told
    bulky: bool = False  # a row may take megabytes, as a decoded photo does
    sees_blocks: bool = False  # a user's function gets whole blocks, whose size must not depend on the workers
    staged: bool = False  # its values are made anew for each fetch, and then copied into the batches
    parts: int = 1  # how many joined sources a fetch may have to ask, each at a cost of its own
    deferred: bool = False  # a dataset beneath it computes its rows at first use: see `Dataset._pending`
    packed_length: int | None = None  # of the `pack` that made its rows
    features: Mapping[Name, Any] | None = None  # Hugging Face's types, which the files gave these columns
    moments: Mapping[Name, tuple[Any, Any]] | None = None  # that `standardize` has scaled these columns by
    flight_bytes: int | None = None  # of batches, that a loader should hold at most: windows are many times their data
    neighbours: Neighbours = Neighbours()  # noqa: RUF009 (it is frozen)

    @property
    def user_code(self) -> bool:
        return self.functions or self.objects

    def then(self, transform: Transform) -> "Traits":
        effects = transform._effects

        def still_true(notes: Mapping[Name, Any] | None) -> dict[Name, Any]:
            carried = effects.carried(notes or {}).items()
            return {name: note for name, note in carried if name not in effects.classes and name not in effects.recodes}

        classes = {**effects.carried(self.classes), **effects.classes}
        return Traits(
            self.functions or effects.user_code,
            self.objects,
            self.random + effects.random,
            {name: own for name, own in classes.items() if name not in effects.recodes},
            {} if effects.writes is None else effects.carried(self.pads),  # it may have put anything there
            self.bulky or effects.bulky,
            self.sees_blocks or effects.sees_blocks,
            parts=self.parts,
            deferred=self.deferred,
            packed_length=self.packed_length,
            features=still_true(self.features) or None,
            moments={**still_true(self.moments), **effects.moments} or None,
            flight_bytes=self.flight_bytes,
            neighbours=self.neighbours.then(effects),
        )

    def repacked(self, length: int) -> "Traits":
        """For rows that were joined or cut: a column's pad value still holds, but not a length that it was given."""
        return replace(self, pads={name: Pad(pad.value) for name, pad in self.pads.items()}, packed_length=length)

    @classmethod
    def joined(cls, parts: Sequence["Traits"]) -> "Traits":
        classes, features = _joined_labels(parts)
        functions, objects = any(part.functions for part in parts), any(part.objects for part in parts)
        pads = {name: pad for name, pad in parts[0].pads.items() if all(part.pads.get(name) == pad for part in parts)}
        bulky, sees_blocks = any(part.bulky for part in parts), any(part.sees_blocks for part in parts)
        random, count = max(part.random for part in parts), sum(part.parts for part in parts)
        deferred = any(part.deferred for part in parts)
        lengths = [part.packed_length or 0 for part in parts]
        traits = cls(functions, objects, random, classes, pads, bulky, sees_blocks, parts=count, deferred=deferred)
        first, *others = (part.moments or {} for part in parts)
        moments = {name: own for name, own in first.items() if all(other.get(name) == own for other in others)}
        length = max(lengths) if all(lengths) else None
        flights = [part.flight_bytes for part in parts if part.flight_bytes is not None]
        traits = replace(traits, flight_bytes=sum(flights) if len(flights) == len(parts) else None)
        neighbours = Neighbours.joined([part.neighbours for part in parts])
        return replace(
            traits, packed_length=length, features=features or None, moments=moments or None, neighbours=neighbours
        )


def _joined_labels(parts: Sequence[Traits]) -> tuple[Classes, dict[Name, Any]]:
    """Their classes and features. Names that only a file gave the labels do not stop a join, but are given up."""
    features = {name: own for part in reversed(parts) for name, own in (part.features or {}).items()}
    classes: dict[Name, list[Any]] = {}
    differing: dict[Name, str] = {}
    for part in parts:
        for name, labels in part.classes.items():
            if classes.setdefault(name, labels) is not labels and classes[name] != labels:
                found = f"{quoted(classes[name], 200)} and {quoted(labels, 200)}"
                differing[name] = f"the sources number the labels of {quoted(name)} differently: {found}."
    for name, problem in differing.items():
        if name not in features:
            raise ValueError(f"{problem} Call encode_labels after joining, or give each the same classes.")
        warn(f"{problem} They are joined as plain numbers. If one number means two things, renumber them in a map.")
        del classes[name], features[name]
    return classes, features
