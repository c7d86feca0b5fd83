"""A pass's workers, and how a task gets to them."""

from dataclasses import replace
from functools import partial
from time import perf_counter

import numpy as np

from feedline.columns.spans import Spans
from feedline.data.request import Request
from feedline.data.source import Source
from feedline.data.stream import Stream
from feedline.data.streams.excerpt import excerpt, lasting
from feedline.executors.executor import Pending, Workers
from feedline.executors.relay import Relay
from feedline.loader.output import Convert
from feedline.loader.task import Emptied, Outcome, Recipe, Task


class Crew:
    """Remote workers get the source once, and seed their global generators from `key` and each batch's position.

    Each batch goes through `ahead` in this process, and on a background thread unless there are no workers.
    """

    def __init__(self, workers: Workers, source: Source, recipe: Recipe, key: int, ahead: Convert | None) -> None:
        self._finish = None if ahead is None else partial(_through, ahead)
        self._relay = Relay(self._finish) if self._finish and workers.remote else None
        self._recipe = recipe
        self._key = key if workers.remote else None
        self._excerpts = workers.remote and isinstance(source, Stream)
        if workers.kind == "processes" and workers.count and (recipe.padding is not None or not source._traits.objects):
            # Load the kernels before a fork: otherwise each worker would, in each epoch.
            Spans.packed(np.zeros(1, np.int64), np.ones(1, np.int64)).gathered()
        self._executor = workers.start([recipe, *lasting(source)] if workers.remote else ())

    def submit(self, task: Task) -> Pending[Outcome]:
        sent = task
        if self._excerpts:
            indices = task.request.indices
            sent = replace(task, dataset=excerpt(task.dataset, indices), request=Request(np.arange(len(indices))))
        call, finish = partial(self._recipe.run, sent, self._key), self._finish
        if self._relay is not None:
            return self._relay.after(self._executor.submit(call, task))
        return self._executor.submit(call if finish is None else lambda: finish(call()), task)

    def close(self) -> None:
        self._executor.close()
        if self._relay is not None:
            self._relay.close()


def _through(ahead: Convert, outcome: Outcome) -> Outcome:
    started = perf_counter()
    outcome.batches = [batch if batch is Emptied else ahead(batch) for batch in outcome.batches]
    outcome.clock["output"] = perf_counter() - started
    return outcome
