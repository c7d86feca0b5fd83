"""What an earlier release built from a file that it misread is not served in silence."""

import bz2
import pickle
import shutil
from unittest import mock

import pytest

import feedline as fl
from feedline.formats import decoded
from feedline.formats.decoded import Fingerprint

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.bz2", "a.parquet"])
def test_an_index_or_a_converted_file_is_built_anew_and_the_earlier_one_stays(tmp_path, name):
    with mock.patch.object(Fingerprint, "built", property(lambda self: self.exact)):  # the name that it gave them
        fl.write({"n": [7]}, tmp_path / "wrong" / name)
        fl.write({"n": [7, 8]}, tmp_path / name)
        wrong, right = fl.read(tmp_path / "wrong" / name), fl.read(tmp_path / name)
        saved = pickle.dumps(wrong)
        (misread,), (place,) = (list(decoded.cache_folder().glob(f"{ds._signature()}*")) for ds in (wrong, right))
        shutil.copytree(misread, place, dirs_exist_ok=True) if misread.is_dir() else shutil.copy(misread, place)
        assert len(fl.read(tmp_path / name)) == 1
    assert list(fl.read(tmp_path / name)) == [{"n": 7}, {"n": 8}]
    assert list(pickle.loads(saved)) == [{"n": 7}]


def test_a_saved_cache_of_too_few_rows_opens_with_a_warning(write, tmp_path):
    path, folder = write("a.jsonl.bz2", bz2.compress(b'{"n": 7}\n') + bz2.compress(b'{"n": 8}\n')), tmp_path / "saved"
    with mock.patch.object(decoded.Decoded, "__len__", return_value=1):
        fl.read(path).cache(folder)
    with pytest.warns(UserWarning, match="made from 1 rows, but its source has 2.*Delete that folder") as caught:
        assert len(fl.read(path).cache(folder)) == 1
    shutil.rmtree(str(caught[0].message).partition(": ")[0])
    assert len(fl.read(path).cache(folder)) == 2
