"""A saved cache is found by its folder's name, and a state is accepted by its digests. Neither may ever change."""

import json

import pytest

from tests.stored_names import DATASETS, LOADERS, among_the_files, cache_name
from tests.stored_sources import FOLDER

PINNED = json.loads((FOLDER.parent / "names-v1.json").read_text())


@pytest.fixture(autouse=True)
def _among_the_files(tmp_path):
    with among_the_files(tmp_path):
        yield


@pytest.mark.parametrize("name", PINNED["caches"])
def test_a_saved_cache_has_the_name_that_it_always_had(name):
    assert cache_name(name) == PINNED["caches"][name]


@pytest.mark.parametrize("name", PINNED["states"])
def test_a_state_knows_its_data_by_the_digests_that_it_always_did(name):
    assert LOADERS[name]().state_dict()["settings"] == PINNED["states"][name]


def test_every_dataset_is_pinned_under_a_name_of_its_own():
    assert PINNED["caches"].keys() == DATASETS.keys()
    alike = ("large csv", "large parquet", "tokens, options")  # the same files and rows as another
    names = [folder for name, folder in PINNED["caches"].items() if name not in alike]
    assert len(set(names)) == len(names)
