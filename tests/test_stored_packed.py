"""States and pickles of mixed and packed sources that an earlier release wrote. The samples are never written again."""

import json
import pickle
from pathlib import Path

import pytest

import feedline as fl

SAMPLES = Path(__file__).parent / "samples"


def sources():
    rows = [{"ids": list(range(n, n + n * n % 7))} for n in range(3000)]
    made = {}
    for kind, documents in [
        ("dataset", fl.as_dataset(rows[:40])),
        ("stream", fl.Stream.from_generator(lambda _: rows)),
    ]:
        documents = documents.cache() if kind == "dataset" else documents
        whole, cut = documents.pack("ids", 8, split=False), documents.pack("ids", 6, split=True, overlap=1)
        made |= {
            f"whole {kind}": whole,
            f"cut {kind}": cut,
            f"mixed {kind}": fl.mix([whole, cut], [2, 1]),
            f"mixed {kind} to a length": fl.mix([whole, cut], [2, 1], length=50, seed=3),
        }
    return made


def loader_of(source):
    return fl.DataLoader(source, 2, shuffle=True, seed=5, steps=400, shuffle_buffer=30)


@pytest.mark.parametrize("name", list(sources()))
def test_a_saved_state_continues_with_the_same_batch(name):
    sample = json.loads((SAMPLES / "packed-states-v1.json").read_text())[name]
    with loader_of(sources()[name]) as loader:
        loader.load_state_dict(sample["state"])
        assert next(iter(loader))["ids"].tolist() == sample["next"]


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_saved_pickles_give_the_same_rows(version):
    saved = pickle.loads((SAMPLES / f"packed-sources-v{version}.pickle").read_bytes())
    assert len(saved) == 4
    for name, dataset in saved.items():
        assert dataset.column("ids").tolist() == sources()[name].column("ids").tolist()
