import pickle

import numpy as np
import pytest

import feedline as fl


def test_rows_slices_and_lengths():
    ragged = fl.Ragged(np.arange(6), [0, 1, 1, 4, 6])
    assert (ragged[-1].tolist(), ragged.lengths.tolist()) == ([4, 5], [1, 0, 3, 2])
    assert (ragged[1:3].tolist(), ragged[1:3].offsets.tolist(), ragged[9:].tolist()) == ([[], [1, 2, 3]], [0, 0, 3], [])
    assert pickle.loads(pickle.dumps(ragged)).tolist() == [[0], [], [1, 2, 3], [4, 5]]
    with pytest.raises(IndexError):
        ragged[4]


def test_only_equal_rows_make_an_array():
    assert np.asarray(fl.Ragged(np.arange(4), [0, 2, 4])).tolist() == [[0, 1], [2, 3]]
    with pytest.raises(ValueError, match="pad"):
        np.asarray(fl.Ragged(np.arange(4), [0, 1, 4]))


@pytest.mark.parametrize("offsets", [[1, 3], [0, 2], [0, 4], [0, 2, 1, 3]])
def test_offsets_that_kernels_could_not_trust_are_refused(offsets):
    with pytest.raises(ValueError, match="offsets"):
        fl.Ragged([1, 2, 3], offsets)
    changed = fl.Ragged([1, 2, 3], [0, 3])
    changed.offsets = np.array(offsets)
    with pytest.raises(ValueError, match="offsets"):
        fl.pad(changed)
