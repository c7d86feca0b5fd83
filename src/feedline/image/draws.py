"""The random numbers of a pipeline's steps."""

from dataclasses import dataclass

import numpy as np

from feedline.columns.memory import Array
from feedline.data.request import Request
from feedline.plan.permutation import derive

DRAWS = 32  # the numbers set aside for each row and step


@dataclass(frozen=True, eq=False)
class Draw:
    """`draw(n)` gives n random numbers in [0, 1) for each image: the same ones at every call, and at most DRAWS.

    `path` tells the step from all others: its number in the pipeline, and then in each step that holds it.
    """

    request: Request
    path: tuple[int, ...] = ()

    def __call__(self, count: int) -> Array:
        from feedline.kernels.permutation import uniform

        request = self.request
        epochs = np.broadcast_to(request.epochs, request.indices.shape)
        out = np.empty((len(epochs), count))
        for epoch in set(epochs.tolist()):
            rows = epochs == epoch
            positions = (request.indices[rows, None] * DRAWS + np.arange(count)).ravel()
            points = np.empty(len(positions))
            uniform(np.uint64(derive(request.seed, epoch, *self.path)), positions, points)
            out[rows] = points.reshape(-1, count)
        return out

    def inner(self, number: int) -> "Draw":
        """Other numbers, for one part of this step."""
        return Draw(self.request, (*self.path, number))

    def repeated(self, copies: int) -> "Draw":
        """For a block in which each row stands `copies` times, every copy with its own numbers."""
        request = self.request.part(np.arange(len(self.request.indices)).repeat(copies))
        return Draw(request.at(request.indices * copies + np.arange(len(request.indices)) % copies), self.path)
