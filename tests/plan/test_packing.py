import random

import numpy as np

from feedline.plan.packing import BestFitIndex


def rooms_by_search(lengths, capacity):
    """Best fit decreasing, as it is defined."""
    rooms = []
    for length in sorted(filter(None, lengths), reverse=True):
        best = min((room for room in rooms if room >= length), default=None)
        if best is not None:
            rooms.remove(best)
        rooms.append((capacity if best is None else best) - length)
    return sorted(rooms)


def test_the_kernel_is_best_fit_decreasing_and_keeps_the_documents_order():
    rng = random.Random(0)
    for _ in range(500):
        capacity = rng.choice([1, 2, 7, 30, 100, 10**12])
        longest = rng.randint(1, min(capacity, 100))
        lengths = np.array([rng.randint(0, longest) for _ in range(rng.choice([0, 1, 5, 80]))], np.int64)
        index = BestFitIndex.of(lengths, capacity)
        bins = [part.tolist() for part in np.split(index.members, index.offsets[1:])][:-1]
        assert sorted(capacity - lengths[members].sum() for members in bins) == rooms_by_search(lengths, capacity)
        assert sorted(index.members) == np.flatnonzero(lengths).tolist()
        assert bins == sorted(map(sorted, bins))
