import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline.image import (
    CenterCrop,
    CropOrPad,
    Decode,
    DecodeRaw,
    Normalize,
    Pipeline,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
)
from tests.image.pictures import encode, photo, same

pytest.importorskip("simplejpeg")

AUGMENT = Pipeline("image", Decode(), RandomResizedCrop(16), RandomCrop(12, 2), RandomFlip(), Normalize(118, 85))
PHOTOS = [photo(20 + n % 7, 30 + n % 5, seed=n) for n in range(70)]


@pytest.fixture(scope="module")
def files():
    return fl.as_dataset({"n": np.arange(70), "image": pa.array([encode(image, "PNG") for image in PHOTOS])})


def by_row(batches):
    return {
        n: image.tobytes() for batch in batches for n, image in zip(batch["n"].tolist(), batch["image"], strict=True)
    }


def test_augmentation_depends_on_the_seed_epoch_and_row_alone(files):
    rows = files.map(AUGMENT)
    first = by_row(fl.DataLoader(rows, 8, seed=3, num_workers=0))
    for batch_size, workers in (1, 1), (8, 2), (5, 4), (70, None):
        loader = fl.DataLoader(rows, batch_size, shuffle=True, seed=3, num_workers=workers, executor="threads")
        assert by_row(loader) == first
    ranks = [fl.DataLoader(rows, 4, seed=3, shard=(rank, 3)) for rank in range(3)]
    assert by_row(batch for rank in ranks for batch in rank) == first
    assert by_row(fl.DataLoader(pickle.loads(pickle.dumps(rows)), 8, seed=3)) == first
    next_epoch, other_seed = by_row(loader), by_row(fl.DataLoader(rows, 8, seed=4))
    assert not [n for n in first if len({first[n], next_epoch[n], other_seed[n]}) < 3]


def test_a_batch_that_runs_across_epochs_augments_each_row_by_its_own(files):
    rows = files[:5].map(AUGMENT)
    loader = fl.DataLoader(rows, 5)
    (across,) = fl.DataLoader(rows, 10, steps=1)
    same(across["image"], np.concatenate([batch["image"] for _ in range(2) for batch in loader]))


@pytest.mark.parametrize("streamed", [False, True])
def test_augmentation_is_the_same_after_a_resume(files, streamed):
    source = fl.Stream.from_generator(lambda seed: iter(files)) if streamed else files

    def loader(workers):
        options = {"num_workers": workers, "executor": "threads", "shuffle_buffer": 10}
        return fl.DataLoader(source.map(AUGMENT), 16, shuffle=True, seed=1, **options)

    original = loader(2)
    earlier = by_row(original)
    steps = [(batch, json.dumps(original.state_dict())) for batch in original]
    assert not earlier.items() & by_row(batch for batch, _ in steps).items()
    for done, (_, state) in enumerate(steps[:-1], 1):
        resumed = loader(done % 3)
        resumed.load_state_dict(json.loads(state))
        assert list(by_row(resumed).items()) == list(by_row(batch for batch, _ in steps[done:]).items())


def test_a_plain_step_changes_no_random_number(files):
    def flipped(*steps):
        return files.map(Pipeline("image", Decode(), CenterCrop(8), *steps, RandomFlip())).column("image")

    same(flipped(Normalize(0, 1)), flipped().astype(np.float32))


@pytest.mark.parametrize(
    "prepare", [lambda rows: rows, lambda rows: rows.cache(), lambda rows: fl.concat([rows, rows[:0]])]
)
def test_images_of_many_sizes_work_in_rows_and_with_collate_fn(files, prepare):
    rows = prepare(files.map(Pipeline("image", Decode())))
    assert repr(rows) == "Dataset(70 rows; n: int64, image: image)"
    collated = [row for batch in fl.DataLoader(rows, 9, collate_fn=list) for row in batch]
    for image, row, other in zip(PHOTOS, rows, collated, strict=True):
        same(row["image"], image)
        same(other["image"], image)
        row["image"][:] = 0  # which must not reach a cache
    same(rows.take([0, 35])["image"], np.stack([PHOTOS[0], PHOTOS[35]]))
    assert [batch["image"].shape[1:] for batch in fl.DataLoader(rows, 1)] == [image.shape for image in PHOTOS]
    same(list(rows.cast({"image": "float32"}))[9]["image"], PHOTOS[9].astype(np.float32))
    assert rows.map(Pipeline("image", Resize((4, 5)))).column("image").shape == (70, 4, 5, 3)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("rows", [[0, 1], [0, 5]], ids=["both sides", "height alone"])
def test_images_of_many_sizes_in_a_batch_are_an_error_that_skip_does_not_hide(files, rows, on_error):
    loader = fl.DataLoader(files.select(rows).map(Pipeline("image", Decode())), 2, on_error=on_error)
    with pytest.raises(fl.DataError, match=r'column "image": .* uint8\[20, 30, 3\] beside .*Resize.*collate_fn'):
        list(loader)


def test_whole_passes_decode_few_images_at_a_time(files):
    sizes = []

    def count(batch):
        sizes.append(len(batch["n"]))
        return batch

    rows = files.map(Pipeline("image", Decode(), CenterCrop(8))).map_batches(count)
    assert len(rows.filter(lambda row: row["n"] % 2)) == 35
    assert sizes == [32, 32, 6]


def test_other_columns_are_read_without_decoding():
    rows = fl.as_dataset({"image": [b"broken"] * 2, "label": ["b", "a"]}).map(AUGMENT)
    assert rows.encode_labels("label").column("label").tolist() == [1, 0]


def test_a_saved_cache_follows_the_steps_and_refuses_random_ones(files, tmp_path):
    for size in 6, 7, 6:
        rows = files.map(Pipeline("image", Decode(), Resize((size, size))))
        same(rows.cache(tmp_path).column("image"), rows.column("image"))
    assert len([path for path in tmp_path.iterdir() if path.is_dir()]) == 2
    with pytest.raises(ValueError, match="random transform"):
        files.map(AUGMENT).cache()


def sample_pipelines():
    steps = Resize(9, max_size=20), CenterCrop(8), RandomCrop(7, 1), RandomResizedCrop(6), RandomFlip(), CropOrPad(5, 7)
    return [Pipeline("image", Decode(), *steps, Normalize(1, 2), layout="CHW"), Pipeline("raw", DecodeRaw(("n", 2)))]


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_pipelines_pickled_in_any_version_still_run(files, version):
    saved = pickle.loads((Path(__file__).parents[1] / f"samples/image-pipelines-v{version}.pickle").read_bytes())
    assert repr(saved) == repr(sample_pipelines())
    same(files.map(saved[0]).column("image"), files.map(sample_pipelines()[0]).column("image"))


def test_a_pipeline_follows_a_map_whose_rows_are_tuples():
    rows = fl.as_dataset({"n": [0, 1]}).map(lambda row: (PHOTOS[row["n"]], row["n"]))
    ((images, labels),) = fl.DataLoader(rows.map(Pipeline(0, CenterCrop(4), layout="CHW")), 2)
    assert (images.shape, labels.tolist()) == ((2, 3, 4, 4), [0, 1])


def test_an_empty_dataset_keeps_the_shape(files):
    batch = files[:0].map(AUGMENT).take([])
    assert (batch["image"].shape, batch["image"].dtype) == ((0, 12, 12, 3), np.float32)


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        (Pipeline("img", Decode()), 'no column "img"'),
        (Pipeline("n", Decode()), "found int64"),
        (Pipeline("image", Resize(8)), r"begin the Pipeline with Decode\(\)"),
        (Pipeline("image", DecodeRaw(("height", 4))), 'no column "height"'),
        (Pipeline("image", Decode("L"), Normalize((1, 2, 3), 1)), "have 1 channel, but Normalize has values for 3"),
        (Pipeline("image", Decode(), RandomCrop(4, 2, fill=-1)), "uint8 cannot hold"),
    ],
)
def test_a_chain_that_cannot_work_fails_as_it_is_built(files, pipeline, message):
    with pytest.raises(ValueError, match=message):
        files.map(pipeline)


def test_raw_images_need_no_extra_and_the_others_name_theirs():
    code = """
import sys
sys.modules.update(PIL=None, simplejpeg=None, matplotlib=None)
import feedline as fl
assert "feedline.image" not in sys.modules
from feedline.image import *
assert "numba" not in sys.modules
image = fl.as_dataset({"image": [bytes(4)]}).map(Pipeline("image", DecodeRaw((2, 2)), Resize(3)))[0]["image"]
print(image.shape)
for call in Decode, lambda: show(image):
    try:
        call()
    except ModuleNotFoundError as error:
        print(error)
"""
    shape, decode, show = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert (shape, '"image" extra' in decode, '"plot" extra' in show) == ("(3, 3, 1)", True, True)


def test_changing_a_row_leaves_cached_images_as_they_were(files):
    cached = files.map(Pipeline("image", Decode())).cache()
    before = cached[0]["image"].copy()
    for rows in cached, cached.map(Pipeline("image")), cached.map(Pipeline("image", RandomFlip(0))):
        rows[0]["image"][:] = 7
        same(cached[0]["image"], before)
