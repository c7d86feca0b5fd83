"""A pass's workers, and how a task gets to them."""

from dataclasses import replace
from functools import partial

import numpy as np

from feedline.columns.spans import Spans
from feedline.data.request import Request
from feedline.data.source import Source
from feedline.data.stream import Stream
from feedline.data.streams.excerpt import excerpt, lasting
from feedline.executors.executor import Pending, Workers
from feedline.loader.task import Outcome, Recipe, Task


class Crew:
    """Remote workers get the source once, and seed their global generators from `key` and each batch's position."""

    def __init__(self, workers: Workers, source: Source, recipe: Recipe, key: int) -> None:
        self._recipe = recipe
        self._key = key if workers.remote else None
        self._excerpts = workers.remote and isinstance(source, Stream)
        if workers.kind == "processes" and workers.count and (recipe.padding is not None or not source._traits.objects):
            # Load the kernels before a fork: otherwise each worker would, in each epoch.
            Spans.packed(np.zeros(1, np.int64), np.ones(1, np.int64)).gathered()
        self._executor = workers.start([recipe, *lasting(source)] if workers.remote else ())
        self.close = self._executor.close

    def submit(self, task: Task) -> Pending[Outcome]:
        sent = task
        if self._excerpts:
            indices = task.request.indices
            sent = replace(task, dataset=excerpt(task.dataset, indices), request=Request(np.arange(len(indices))))
        return self._executor.submit(partial(self._recipe.run, sent, self._key), task)
