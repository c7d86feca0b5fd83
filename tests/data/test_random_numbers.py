"""Which numbers a random transform draws, where mixes, splits and weights meet it."""

import itertools
import zlib

import numpy as np
import pytest

import feedline as fl
from feedline.image import Pipeline, RandomCrop


def draw(row, rng):
    return {"x": row["x"], "u": int(rng.integers(10**9))}


def draw_and_forget(row, rng):
    return row


def numbers(first, count=60):
    return fl.as_dataset({"x": np.arange(first, first + count)})


def stream(first):
    return fl.Stream.from_generator(lambda _: numbers(first))


def drawn(batches):
    return [pair for batch in batches for pair in zip(batch["x"].tolist(), batch["u"].tolist(), strict=True)]


JOINS = {
    "mix": lambda parts: fl.mix(parts, [1, 9]),
    "mix with a length": lambda parts: fl.mix(parts, [1, 9], length=60),
    "concat": fl.concat,
    "nested": lambda parts: fl.concat([fl.mix(parts, [1, 9]).map(dict), stream(2000).limit(10)]),
}


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("join", JOINS)
def test_numbers_after_a_join_of_streams_do_not_depend_on_resuming_ranks_or_workers(join, shuffle):
    rows = JOINS[join]([stream(0).random_map(draw_and_forget), stream(1000)]).random_map(draw)

    def loader(**options):
        return fl.DataLoader(rows, 4, shuffle, **({"shuffle_buffer": 3} if shuffle else {}), drop_last=True, **options)

    first, states, whole = loader(prefetch=0), [], []
    for batch in first:
        whole += drawn([batch])
        states.append(first.state_dict())
    for done, state in enumerate(states[:-1], 1):
        resumed = loader()
        resumed.load_state_dict(state)
        assert drawn(resumed) == whole[4 * done :]
    assert drawn(loader(num_workers=2)) == whole
    assert {pair for rank in range(3) for pair in drawn(loader(shard=(rank, 3)))} <= set(whole)


def test_the_parts_of_a_mix_with_a_length_keep_the_rows_of_its_first_epoch():
    mixed = fl.mix([numbers(0).random_map(draw), numbers(1000).random_map(draw)], [1, 1], length=40)
    first_epoch = drawn(fl.DataLoader(mixed, 8))
    parts = mixed.split([3, 1])
    loaders = [fl.DataLoader(part, 4, shuffle=True) for part in parts]
    epochs = [[dict(drawn(loader)) for loader in loaders] for _ in range(3)]
    assert epochs[0][0] | epochs[0][1] == dict(first_epoch)
    for train, valid in epochs[1:]:
        assert (train.keys(), valid.keys()) == (epochs[0][0].keys(), epochs[0][1].keys())
    assert len({u for train, _ in epochs for u in train.values()}) == 3 * 30
    endless = fl.DataLoader(fl.mix([parts[0].map(dict)], [1], length=7), 5, steps=30)
    assert {x for x, _ in drawn(endless)} == epochs[0][0].keys()


def test_splitting_a_mix_that_repeats_rows_warns():
    with pytest.warns(UserWarning, match="Split each source"):
        fl.mix([numbers(0), numbers(1000, 5)], [1, 1], length=40).split([3, 1])


def test_serving_a_slice_of_a_mix_with_a_length_warns(recwarn):
    mixed = fl.mix([numbers(0), numbers(1000)], [1, 1], length=40)
    fl.DataLoader(mixed[:20].split([1, 1])[0][:5], 4)
    assert not recwarn
    with pytest.warns(UserWarning, match="For parts that stay apart, use split"):
        loader = fl.DataLoader(mixed[30:].map(dict), 10)
    assert next(iter(loader))["x"].tolist() == mixed.column("x")[30:].tolist()


def test_indices_of_a_mix_with_a_length_are_given_only_where_they_are_right():
    mixed = fl.mix([numbers(0), numbers(1000)], [1, 1], length=20)
    for rows, right in (mixed, 5), (mixed.split([1, 1])[0], 12):
        loader = fl.DataLoader(rows, 4, shuffle=True, steps=12)
        for step, batch in enumerate(loader):
            if step < right:
                assert rows.take(loader.indices(step))["x"].tolist() == batch["x"].tolist()
            else:
                with pytest.raises(ValueError, match=r"loader\.origins"):
                    loader.indices(step)


@pytest.mark.parametrize("options", [{}, {"steps": 40}, {"bucket_by": np.arange(60) % 7}])
def test_a_row_that_weights_draws_again_gets_new_numbers_and_its_first_draw_the_usual_ones(options):
    rows = numbers(0).random_map(draw)

    def loader(**more):
        return fl.DataLoader(rows, 3, weights=[30] + [1] * 59, **options, **more)

    pairs = drawn(loader())
    assert len({u for _, u in pairs}) == len(pairs)
    plain = fl.DataLoader(rows, 60)
    for start in range(0, len(pairs), 60):
        assert dict(reversed(pairs[start : start + 60])).items() <= dict(drawn(plain)).items()
    with loader() as stopped:
        list(itertools.islice(stopped, 11))
        resumed = loader()
        resumed.load_state_dict(stopped.state_dict())
    assert drawn(resumed) == pairs[33:]
    assert set(pairs) <= {pair for rank in range(2) for pair in drawn(loader(shard=(rank, 2)))}


def test_weights_over_a_mix_with_a_length_draw_the_same_rows_with_new_numbers():
    mixed = fl.mix([numbers(0).random_map(draw)], [1], length=10)
    pairs = drawn(fl.DataLoader(mixed, 10, weights=[1] + [0] * 9))
    assert {x for x, _ in pairs} == {mixed[0]["x"]}
    assert len(set(pairs)) == 10


def test_an_image_that_is_drawn_again_is_cropped_anew():
    photos = fl.as_dataset({"image": np.tile(np.arange(200, dtype=np.uint8)[:, None, None], (40, 1, 1, 1))})
    crops = photos.map(Pipeline("image", RandomCrop((1, 1))))
    (batch,) = fl.DataLoader(crops, 40, weights=[1] + [0] * 39)
    assert batch["image"][0] == crops[0]["image"]
    assert len(np.unique(batch["image"])) > 25


def key(row, rng):
    """The generator's seed, which does not depend on NumPy's version."""
    return {"x": row["x"], "u": (row.get("u", 0) + rng.bit_generator.seed_seq.entropy) % 10**9}


def keyed(first):
    return stream(first).random_map(key)


def plain(first):
    return stream(first).map(lambda row: {**row, "u": 0})


# Each source with the options of its loader, and a checksum of two epochs as release 0.1.0 gave them.
RELEASED = {
    "dataset": (lambda: numbers(0).random_map(key)[::2].keep("x", "u").random_map(key), {}, 4114964154),
    "nested concat": (
        lambda: fl.concat([fl.concat([numbers(0).random_map(key)] * 2)] * 2).random_map(key),
        {},
        2294429210,
    ),
    "split": (lambda: fl.mix([numbers(0).random_map(key)] * 2, [1, 2]).split([1, 1])[0], {"shuffle": True}, 856184354),
    "mix with a length": (
        lambda: fl.mix([numbers(0).random_map(key)] * 2, [1, 2], length=100).random_map(key),
        {},
        1095844106,
    ),
    "filter": (lambda: keyed(0).filter(bool).random_map(key).map(dict).random_map(key).repeat(2), {}, 1415519359),
    "mix of equals": (lambda: fl.mix([keyed(0), keyed(100)], [1, 9]).random_map(key), {}, 416729608),
    "mix, shuffled": (lambda: fl.mix([keyed(0), plain(100)], [1, 9]).random_map(key), {"shuffle": True}, 1218047111),
    "mix after a filter": (lambda: fl.mix([keyed(0).filter(bool), plain(100)], [1, 9]).random_map(key), {}, 2063385895),
    "mix with no weight": (lambda: fl.mix([keyed(0), plain(100)], [0, 1]).random_map(key), {}, 2968764945),
    "concat of streams": (lambda: fl.concat([keyed(0), plain(100)]).random_map(key), {"prefetch": 0}, 82083926),
    "concat, shuffled": (lambda: fl.concat([keyed(0), plain(100)]).random_map(key), {"shuffle": True}, 2000758021),
}


def checksum(name):
    make, options, _ = RELEASED[name]
    loader = fl.DataLoader(make(), 4, seed=5, **options)
    return zlib.crc32(repr([drawn(loader), drawn(loader)]).encode())


@pytest.mark.parametrize("name", RELEASED)
def test_numbers_that_were_right_are_those_of_the_first_release(name):
    assert checksum(name) == RELEASED[name][2]


def test_a_filter_that_drops_nothing_changes_no_number_drawn_after_a_shuffled_concat():
    rows = fl.concat([stream(0).random_map(draw_and_forget), stream(100)]).random_map(draw)
    plain, filtered = (next(iter(fl.DataLoader(source, 120, shuffle=True))) for source in (rows, rows.filter(bool)))
    assert plain["u"].tolist() == filtered["u"].tolist()


def test_repeating_rows_with_select_after_a_random_transform_warns_that_the_copies_are_alike(recwarn):
    with pytest.warns(UserWarning, match="put select before the transform"):
        assert len(set(drawn(fl.DataLoader(numbers(0).random_map(draw).select([7, 7, 7]), 3)))) == 1
    assert len(set(drawn(fl.DataLoader(numbers(0).select([7, 7, 7]).random_map(draw), 3)))) == 3
    assert len(set(drawn(fl.DataLoader(numbers(0).random_map(draw).select([7, 8]), 3)))) == 2
    assert not recwarn
