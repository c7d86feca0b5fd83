"""The harness must refuse to compare sides that do different work."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.digest import MismatchError, digest, require_same, whole_rows
from benchmarks.padding import pad_rows, unpadded_rows
from benchmarks.race import race
from benchmarks.sentences import Sentences
from benchmarks.workloads import pad_short
from tests.end_to_end import mock_peers

X = np.arange(24, dtype=np.float32).reshape(6, 4)


def compare(x: np.ndarray, batch_size: int = 4) -> None:
    def digest_of(x, size):
        return digest(({"x": x[start : start + size]} for start in range(0, len(x), size)), whole_rows)

    require_same({"ours": digest_of(X, 4), "theirs": digest_of(x, batch_size)})


def test_check_ignores_the_order_of_rows_and_nothing_else():
    compare(X[::-1])
    for other, aspect in [
        (X[1:], "rows"),
        (X[[0, 0, 2, 3, 4, 5]], "values"),
        (X[:, ::-1], "values"),
        (np.where(X == 7, np.nextafter(X, 8), X), "values"),
        (X.astype(np.float64), "types"),
        (X.reshape(6, 2, 2), "types"),
    ]:
        with pytest.raises(MismatchError, match=f"theirs and ours differ in {aspect}"):
            compare(other)
    with pytest.raises(MismatchError, match="batch_size"):
        compare(X, batch_size=6)


@pytest.mark.parametrize(
    "damage",
    [
        lambda ids, mask: (ids, ~mask),
        lambda ids, mask: (ids[:, ::-1], mask[:, ::-1]),
        lambda ids, mask: (np.where(mask, -1, ids), mask),
        lambda ids, mask: (np.pad(ids, [(0, 0), (0, 1)]), np.pad(mask, [(0, 0), (0, 1)], constant_values=True)),
    ],
    ids=["inverted mask", "left side", "other value", "too wide"],
)
def test_check_refuses_other_padding(damage):
    batch = pad_rows([[5, 6, 7], [8]], [0, 1])
    assert len(unpadded_rows(batch)) == 2
    batch["ids"], batch["mask"] = damage(batch["ids"], batch["mask"])
    with pytest.raises(MismatchError):
        unpadded_rows(batch)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.race.SECONDS_A_TURN", 0.01)
    Sentences.draw(500, mean_length=19).save(tmp_path)
    return tmp_path


def with_peers(**peers):
    return replace(pad_short.WORKLOAD, peers=peers, by_hand={})


def test_race_gives_the_ratio_to_a_peer_and_shows_a_missing_one(folder):
    result = race(with_peers(loop=mock_peers.faithful, absent=mock_peers.not_installed), folder, repeats=2)
    assert result.fastest_peer == "loop"
    assert result.ratio == result.results["feedline"].rows_per_second / result.results["loop"].rows_per_second
    assert result.missing == {"absent": "no_such_peer"}
    assert result.limit_rows_per_second > 0
    assert result.fastest_loop is None


@pytest.mark.parametrize(
    ("peer", "complaint"),
    [(mock_peers.mislabelled, "differ in values"), (mock_peers.same_order, "does not shuffle")],
)
def test_race_refuses_a_peer_that_does_other_work(folder, peer, complaint):
    with pytest.raises(MismatchError, match=complaint):
        race(with_peers(peer=peer), folder, repeats=2)
