"""A short account of a source, which a loader's state keeps so that a refusal can say what differs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from feedline.data.datasets.concat import Concat, Mixed
from feedline.data.identity import digest
from feedline.data.source import Source
from feedline.data.streams.mixed import ConcatStream, MixedStream
from feedline.errors import SourceName, quoted

Mix = Mixed | MixedStream

MOST_LISTED = 5  # sources, in one message


def chain_of(source: Source) -> list[Source]:
    """The source, and those that it was made from step by step, down to a join or to the rows themselves."""
    chain = [source]
    while not isinstance(chain[-1], Mix | Concat | ConcatStream) and len(chain[-1]._inputs) == 1:
        chain.append(chain[-1]._inputs[0])
    return chain


def outermost_mix(source: Source) -> Mix | None:
    root = chain_of(source)[-1]
    return root if isinstance(root, Mix) else None


def names_of(mix: Mix) -> Sequence[SourceName]:
    return mix._names or range(len(mix._parts))


def listed(steps: Sequence[str]) -> str:
    """It stays short, and still differs where the steps do."""
    text = ", ".join(steps)
    return f"[{text}]" if len(text) <= 200 else f"[{text[:180]}... {digest(text)[:12]}]"


def _steps(source: Source) -> str:
    """The settings of the steps that choose or pack its rows."""
    return listed([setting for node in reversed(chain_of(source)) if (setting := node._setting())])


class SourceOutline(NamedTuple):
    """One source of a mix."""

    name: SourceName
    content: str
    transforms: str
    steps: str
    size: str

    def differences(self, here: "SourceOutline") -> list[str]:
        found = []
        if self.transforms != here.transforms:
            found.append(f"its transforms were {self.transforms}, and are now {here.transforms}")
        if self.content != here.content and not found:
            found.append(_other_rows(self.size, here.size, self.steps, here.steps))
        return [f"source {quoted(here.name)} has changed ({text})" for text in found]


class MixOutline(NamedTuple):
    parts: list[SourceOutline]
    stages: list[Any]  # each [start, shares]
    length: int | None
    seed: int | None
    random: list[int]  # as in `History`

    @classmethod
    def of(cls, mix: Mix) -> "MixOutline":
        parts = []
        for name, part in zip(names_of(mix), mix._parts, strict=True):
            content, kinds = part._identity()
            parts.append(SourceOutline(name, content[:12], listed(kinds), _steps(part), chain_of(part)[-1]._amount()))
        stages = [[start, list(blend.shares)] for start, blend in mix._blend.stages]
        random = [mix._traits.random, mix._lazy_random if isinstance(mix, MixedStream) else 0]
        return cls(parts, stages, mix._length, mix._seed, random)

    @property
    def names(self) -> list[SourceName]:
        return [part.name for part in self.parts]

    @property
    def named(self) -> bool:
        return isinstance(self.parts[0].name, str)

    def changes(self, here: "MixOutline") -> list[str]:
        """The differences that `strict=False` accepts, if both have names."""
        found = []
        if self.named and here.named:
            for names, others, verb in (here.names, self.names, "added"), (self.names, here.names, "removed"):
                found += [f"source {quoted(name)} was {verb}" for name in names if name not in others]
            if not found and self.names != here.names:
                found.append(f"the sources were in the order {quoted(self.names, 200)}")
        elif len(self.parts) != len(here.parts):
            return [f"the mix had {len(self.parts)} sources, and now has {len(here.parts)}"]
        if self._weights_by_name(here) != here._weights_by_name(self):
            found.append(f"the weights were {self._weights()}, and are now {here._weights()}")
        return _few(found)

    def conflicts(self, here: "MixOutline") -> list[str]:
        """The other differences."""
        pairs = list(zip(self.parts, here.parts, strict=True)) if len(self.parts) == len(here.parts) else []
        if self.named and here.named:
            by_name = {part.name: part for part in self.parts}
            pairs = [(by_name[part.name], part) for part in here.parts if part.name in by_name]
        found = _few([text for saved, part in pairs for text in saved.differences(part)])
        if self.length != here.length:
            found.append(f"the mix's length was {self.length}, and is now {here.length}")
        elif self.seed != here.seed:
            found.append(f"the mix's seed was {self.seed}, and is now {here.seed}")
        return found

    def _weights_by_name(self, other: "MixOutline") -> list[Any]:
        names = self.names if other.named and self.named else range(len(self.parts))
        return [(start, {n: s for n, s in zip(names, shares, strict=True) if s}) for start, shares in self.stages]

    def _weights(self) -> str:
        texts = []
        for start, shares in self.stages:
            weights = [float(f"{share / sum(shares):.6g}") for share in shares]
            text = quoted(dict(zip(self.names, weights, strict=True)) if self.named else weights, 300)
            texts.append(f"{text} from row {start:,}" if start else text)
        return ", then ".join(texts)


class Outline(NamedTuple):
    """As JSON it is lists and text. `size` is that of the rows or files beneath the steps, unless those are a mix."""

    steps: str
    size: str
    mix: MixOutline | None

    @classmethod
    def of(cls, source: Source) -> "Outline":
        if (mix := outermost_mix(source)) is None:
            return cls(_steps(source), chain_of(source)[-1]._amount(), None)
        return cls(_steps(source), "", MixOutline.of(mix))

    @classmethod
    def from_json(cls, fields: Any) -> "Outline":
        steps, size, mix = fields
        return cls(steps, size, mix and MixOutline([SourceOutline(*part) for part in mix[0]], *mix[1:]))

    @property
    def is_plain(self) -> bool:
        """Whether it tells no more than the count of rows."""
        return self.mix is None and self.steps == listed([])

    def differences(self, here: "Outline") -> list[str]:
        """Why the two digests of the data differ, as far as that can be told."""
        if self.mix is None or here.mix is None:
            return [_other_rows(self.size, here.size, self.steps, here.steps)]
        found = [*self.mix.conflicts(here.mix), *self.mix.changes(here.mix)]
        return found if found and self.steps == here.steps else [*found, _other_rows("", "", self.steps, here.steps)]


def _other_rows(size: str, new_size: str, steps: str, new_steps: str) -> str:
    if size and new_size and size != new_size:
        return f"it was read from {size}, and now from {new_size}"
    if steps != new_steps:
        return f"its choice of rows was {steps}, and is now {new_steps}"
    return "other files, values or choice of rows"


def _few(texts: list[str]) -> list[str]:
    """The last is kept, which may be of another kind than the rest."""
    if len(texts) <= MOST_LISTED + 2:
        return texts
    return [*texts[:MOST_LISTED], f"so for {len(texts) - MOST_LISTED - 1:,} more", texts[-1]]
