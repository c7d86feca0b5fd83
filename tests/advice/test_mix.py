"""Each error of named, staged and changing mixes that gives a way out, and the rows after taking it."""

import pytest

import feedline as fl
from tests.advice.advised import advised

SOURCES = {"a": fl.as_dataset(["a"] * 6), "b": fl.as_dataset(["b"] * 6)}
STREAMS = {name: fl.Stream.from_generator(lambda name: name * 6, name).limit(6) for name in SOURCES}
STAGES = [(0, [1, 0]), (3, [0, 1])]

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:the mix has changed(?!.*passed over)")


def served(loader):
    return "".join(row for batch in loader for row in batch)


def after_a_step(source, **options):
    loader = fl.DataLoader(source, 2, **options)
    loader.advance(1)
    return loader.state_dict()


def resumed(source, state, strict=False, **options):
    loader = fl.DataLoader(source, 2, **options)
    loader.load_state_dict(state, strict)
    return loader


def test_weights_by_name():
    with advised(TypeError, "need sources with names", "or a list of numbers"):
        fl.mix(list(SOURCES.values()), {"a": 1, "b": 0})
    with advised(ValueError, "Give each source a weight, which may be 0"):
        fl.mix(SOURCES, {"a": 1})
    assert "".join(fl.mix(SOURCES, {"a": 1, "b": 0})) == "".join(fl.mix(list(SOURCES.values()), [1, 0])) == "aaaaaa"


def test_stages_of_sources_that_end():
    with advised(ValueError, "Give the mix a length, or make each Stream endless with repeat()"):
        fl.mix(STREAMS, STAGES)
    endless = {name: stream.repeat() for name, stream in STREAMS.items()}
    assert "".join(fl.mix(STREAMS, STAGES, length=10)) == "".join(fl.mix(endless, STAGES).limit(10)) == "aaabbbbbbb"


def test_stages_in_another_order():
    with advised(ValueError, "Leave it out"):
        fl.DataLoader(fl.mix(SOURCES, STAGES, length=4), 2, shuffle=True)
    with advised(ValueError, "Give the loader steps"):
        fl.mix(STREAMS, STAGES, length=2).repeat()
    assert served(fl.DataLoader(fl.mix(SOURCES, STAGES, length=4), 2)) == "aaab"
    assert served(fl.DataLoader(fl.mix(STREAMS, STAGES, length=2), 2, steps=2)) == "aaab"


def test_a_state_of_other_weights():
    state = after_a_step(fl.mix(SOURCES, [1, 1]))
    with advised(fl.StateError, "give load_state_dict strict=False"):
        resumed(fl.mix(SOURCES, [1, 0]), state, strict=True)
    assert served(resumed(fl.mix(SOURCES, [1, 0]), state)) == "aaaaa"


def test_a_dataset_s_mix_that_is_not_taken_in_order():
    def filtered(weights):
        return fl.mix({name: rows.filter(bool) for name, rows in SOURCES.items()}, weights, length=6)

    with advised(fl.StateError, "shuffle it by giving it a length", "filter or pack each source before it"):
        resumed(fl.mix(SOURCES, [1, 0]), after_a_step(fl.mix(SOURCES, [1, 1]), shuffle=True), shuffle=True)
    assert served(resumed(filtered([1, 0]), after_a_step(filtered([1, 1])))) == "aaaa"


def test_removing_a_source_under_a_step_that_counts():
    def counted(weights):
        return fl.mix({name: STREAMS[name] for name in weights}, weights).filter(bool).limit(7)

    order = {"shuffle": True, "shuffle_buffer": 2}
    state = after_a_step(counted({"a": 1, "b": 1}), **order)
    with advised(fl.StateError, "keep the source with a weight of 0, and remove it at a later checkpoint"):
        resumed(counted({"a": 1}), state, **order)
    paused = resumed(counted({"a": 1, "b": 0}), state, **order)
    paused.advance(1)
    assert served(resumed(counted({"a": 1}), paused.state_dict(), **order)) == "aaa"


def test_a_state_from_before_anything_was_read():
    loader = fl.DataLoader(fl.mix(STREAMS, [1, 1]), 2, steps=2)
    loader.set_epoch(1)
    with advised(fl.StateError, "take a step, and save a state there"):
        resumed(fl.mix(STREAMS, [1, 0]), loader.state_dict(), steps=2)
    next(iter(loader))
    assert served(resumed(fl.mix(STREAMS, [1, 0]), loader.state_dict(), steps=2)) == "aa"
