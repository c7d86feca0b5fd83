"""Rows that go through a user's code a batch at a time, and then through a tokenizer for many batches at once."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter

from feedline.columns.block import Block
from feedline.data.dataset import Dataset
from feedline.data.datasets.link import Link, descend
from feedline.data.datasets.mapped import Mapped
from feedline.data.datasets.read_ahead import ReadAhead
from feedline.data.request import Request
from feedline.errors import HeldError


@dataclass(frozen=True, eq=False)
class Pooled:
    """`link` has a transform that pools, and is asked for `request`. No link `above` it calls a user's function."""

    link: Mapped
    request: Request
    above: Sequence[tuple[Link, Request]]

    @classmethod
    def of(cls, dataset: Dataset, request: Request) -> "Pooled | None":
        """None unless such a transform follows the last of a user's functions."""
        steps, _, _ = descend(dataset, request)
        for number, (link, own) in enumerate(steps):
            if not link._traits.user_code or link._traits.bulky:
                break
            if isinstance(link, Mapped) and link._transform._effects.user_code:
                break
            if isinstance(link, Mapped) and link._transform._effects.pools:
                return cls(link, own, steps[:number][::-1])
        return None

    def fetches(self, parts: Sequence[slice], before: Callable[[slice], None]) -> list[Callable[[], Block]]:
        """For each part of the request, a call that gives or raises what a fetch of that part alone would.

        The user's code runs now, each time after `before(part)`. Unless bad records are skipped, the calls end with
        the first part on which it fails.
        """
        parent, asked = self.link._asks(self.request)
        read = None
        with suppress(Exception):  # an error comes again at the part that it belongs to
            read = ReadAhead.of(parent, replace(asked, several=True))
        blocks: dict[int, Block] = {}
        errors: list[HeldError] = []
        for number, rows in enumerate(parts):
            before(rows)
            errors.append(held := HeldError())
            with held:
                blocks[number] = parent._fetch(asked.part(rows)) if read is None else read.fetch(rows)
            if held and not asked.again:
                break
        transform, clock, started = self.link._transform, self.request.clock, perf_counter()
        made: dict[int, Block] = {}
        with suppress(Exception):  # then each part is done alone, and only the bad one raises
            made = dict(zip(blocks, transform._apply_together(list(blocks.values())), strict=True))
        clock[transform._kind] = clock.get(transform._kind, 0.0) + perf_counter() - started

        def fetch(number: int) -> Block:
            errors[number].raise_if_any()
            block = made[number] if made else self.link._finish(blocks[number], self.request.part(parts[number]))
            for link, request in self.above:
                block = link._finish(block, request.part(parts[number]))
            return block

        return [partial(fetch, number) for number in range(len(errors))]
