"""The checks that a case must pass. Each gets the case, and a random generator of its own."""

import json
import multiprocessing
import pickle
import random
import threading
import weakref
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

import feedline as fl
from tests.batches import plain, through_json
from tests.leftovers import held
from tests.model.case import Refused, place, places, plain_value
from tests.model.expected import agree

CHECKS = {}


def check(when=lambda case: True, chance=1.0):
    """A slow check that depends little on the program runs on only a share of the cases: its `chance`."""

    def register(function):
        name = function.__name__
        CHECKS[name] = (lambda case: random.Random(f"{name} {case.seed}").random() < chance and when(case)), function
        return function

    return register


def has_epochs(case):
    return "steps" not in case.options


def plain_rows(rows):
    return [{name: plain_value(value) for name, value in row.items()} for row in rows]


def bag(rows):
    return Counter(tuple(sorted(row.items())) for row in rows)


def size_of(batch):
    return len(next(iter(batch.values())))


def other_workers(rng):
    return {"num_workers": rng.choice([None, 1, 2, 3]), "executor": "threads", "prefetch": rng.choice([0, 1, 4, 9])}


@check(lambda case: not case.model.faults)
def the_source_has_the_model_s_rows(case, rng):
    model, source = case.model, case.source
    expected = model.expect(0, False)
    assert isinstance(source, fl.Stream if model.stream else fl.Dataset)
    rows = plain_rows(islice(source, 40) if model.endless else source)
    agree(expected.first(40) if model.endless else expected, rows, model.known)
    if rows:
        assert sorted(source.columns) == sorted(model.columns)
    if rows and not model.stream:
        assert len(source) == len(rows)
        indices, name = rng.choices(range(len(rows)), k=4), rng.choice(list(model.columns))
        assert plain_rows(source[index] for index in indices) == [rows[index] for index in indices]
        assert case.but(pad=None).rows([source.take(indices)]) == [rows[index] for index in indices]
        assert list(map(plain_value, source.column(name))) == [row[name] for row in rows]
        assert plain_rows(source.to_arrow().to_pylist()) == rows


@check()
def every_row_comes_once_and_unchanged(case, rng):
    for epoch in {0, 1, rng.choice([0, 0, 0, 2, 3, 5])}:
        rows = case.epoch(epoch)
        assert all(row.keys() == case.model.columns.keys() for row in rows)
        agree(case.expected(epoch), rows, case.model.known)


@check(lambda case: case.first_pass and "collate_fn" not in case.options)
def no_column_changes_its_type(case, rng):
    types = {name: kind.partition("[")[0] for name, kind in case.model.columns.items()}
    if case.pad and case.pad.dtype:
        types["input_ids"] = "int32"
    for batch in case.first_pass.batches:
        for name, kind in types.items():
            column = batch[name].values if isinstance(batch[name], fl.Ragged) else batch[name]
            found = type(column[0]).__name__ if isinstance(column, list) else str(column.dtype)
            assert found == ("int64" if kind in ("noise", "unknown", "labels") else kind), name


@check(lambda case: "noise" in case.model.columns.values() and not case.model.twins)
def no_random_number_comes_twice(case, rng):
    """Not for two transforms, sources, epochs, laps or rounds, nor for a row that `weights` draws again."""
    names = [name for name, kind in case.model.columns.items() if kind == "noise"]
    drawn = [row[name] for epoch in (0, 1) for row in case.epoch(epoch) for name in names]
    assert len(set(drawn)) == len(drawn)


@check(lambda case: not case.model.stream and case.model.random)
def a_dataset_s_random_numbers_do_not_depend_on_the_order(case, rng):
    """Under `weights`, that holds for a row's first draw."""
    in_order = case.but(
        shuffle=False, weights=None, bucket_by=None, max_tokens=None, group_by=None, batch_size=7
    ).epoch(1)
    if "weights" not in case.options:
        assert bag(case.epoch(1)) == bag(in_order)
    elif not case.model.twins and not case.model.varies:
        drawn = bag({name: row[name] for name in case.model.known} for row in case.epoch(1))
        assert len(bag(case.epoch(1)) & bag(in_order)) >= len(drawn)


@check(has_epochs)
def ranks_share_an_epoch_in_equal_steps(case, rng):
    options, rows, world, run = case.options, case.epoch(0), case.world, case.first_pass
    size = None if "max_tokens" in options or "group_by" in options else options["batch_size"]
    evened = "drop_last" in options or "fill_last" in options
    if size and not case.model.faults:
        impossible = len(rows) % world and (size == 1 or len(rows) < world)
        assert (run is None) == bool(impossible and not evened)
    if run is None:
        return
    served, sizes = case.rows(run.batches), [size_of(batch) for batch in run.batches]
    if case.drops_groups:
        assert not bag(served) - bag(rows)
    else:
        assert served == (rows[: len(served)] if "drop_last" in options else rows)
    assert not bag(case.rows(run.batches, repeats=True)).keys() - bag(rows).keys()
    assert all(0 < count <= (options["batch_size"] or count) for count in sizes)
    if case.model.faults:
        return
    if evened and "max_tokens" not in options:
        assert set(sizes) <= {options["batch_size"]}
    if size:
        assert set(sizes if evened else sizes[: -2 * world]) <= {size}
        assert len(served) == len(rows) - ("drop_last" in options) * (len(rows) % (size * world))
    if run.states:
        assert [run.states[-1][key] for key in ("epoch", "step", "row")] == [1, 0, 0]
    if not case.model.stream:
        with case.loader((world - 1, world)) as loader:
            assert len(loader) == len(run.steps) == len(list(loader)) == len(list(loader))


@check(lambda case: case.first_pass and "max_tokens" in case.options)
def no_batch_is_over_the_budget(case, rng):
    name = case.options["bucket_by"]
    for batch in case.first_pass.batches:
        longest = max(map(len, batch[name])) if name == "input_ids" else float(max(batch[name]))
        assert size_of(batch) * longest <= case.options["max_tokens"]


@check(lambda case: case.first_pass and "group_by" in case.options)
def a_batch_holds_one_group(case, rng):
    by = case.options["group_by"]
    if isinstance(by, str):
        assert all(len({row[by] for row in case.rows([batch], True)}) == 1 for batch in case.first_pass.batches)
    else:
        with case.loader((rng.randrange(case.world), case.world)) as loader:
            assert all(len(set(by[loader.indices(step)])) == 1 for step in range(len(loader)))


@check(lambda case: case.first_pass and case.pad and "input_ids" in case.padded_names, chance=0.5)
def a_spectrogram_is_padded_on_its_last_axis_as_tokens_are(case, rng):
    """Each of its two lines is the row's tokens."""
    source = case.source.map(lambda row: {**row, "sound": np.tile(np.asarray(row["input_ids"], np.int64), (2, 1))})
    pad = replace(case.pad, attention_mask=None, lengths=None)
    pads = {"input_ids": pad, "sound": replace(pad, axis=rng.choice([1, -1]))}
    with suppress(Refused):
        for batch in replace(case.but(pad=pads), source=source).run().batches:
            assert batch["sound"].tolist() == [[ids, ids] for ids in batch["input_ids"].tolist()]


@check(lambda case: not has_epochs(case))
def steps_run_on_across_epochs(case, rng):
    steps, passes = case.options["steps"], []
    with suppress(Refused):
        for _ in range(3):
            passes.append(case.run(passes[-1].states[-1] if passes and passes[-1].states else None))
            if not passes[-1].states or passes[-1].states[-1]["step"]:  # its last batch was skipped whole
                assert case.model.faults
                break
    served = case.rows(batch for run in passes for batch in run.batches)
    rest = served
    for epoch in range(1 if case.model.endless else 4):
        rows = case.epoch(epoch) if rest else []
        part, rest = rest[: len(rows)], rest[len(rows) :]
        assert not bag(part) - bag(rows) if "bucket_by" in case.options else part == rows[: len(part)]
    if case.model.faults:
        return
    assert [len(run.steps) for run in passes] == [steps] * 3
    if "max_tokens" not in case.options and "group_by" not in case.options:
        assert len(served) == 3 * steps * case.world * case.options["batch_size"]
    rank = rng.randrange(case.world)
    own = [plain([step[rank] for step in run.steps]) for run in passes]
    with case.but(num_workers=None, executor="threads").loader((rank, case.world)) as loader:
        assert len(loader) == steps
        assert [plain(list(loader)) for _ in passes] == own
        loader.set_epoch(1)
        assert plain(list(loader)) == own[1]


@check(lambda case: case.first_pass and not case.model.stream and not case.model.faults)
def indices_name_the_rows_of_a_step(case, rng):
    """Or they are refused, where an index means another row in each epoch."""
    rank, epoch = rng.randrange(case.world), rng.randrange(3)
    names = [name for name in case.model.known if name != "input_ids" or not case.pad]
    with case.loader((rank, case.world)) as loader:
        loader.set_epoch(epoch)
        for step, batch in enumerate(list(loader)):
            try:
                taken = case.but(pad=None).rows([case.source.take(loader.indices(step, epoch))])
            except ValueError:
                assert case.model.varies
                return
            served = case.rows([batch], repeats=True)
            assert [[row[name] for name in names] for row in taken] == [[row[name] for name in names] for row in served]


def passes_of(case, shard, epoch, count):
    """The batches and states of some passes, to the error that ends them, and the skipped records."""
    seen = []
    with case.loader(shard) as loader:
        loader.set_epoch(epoch)
        try:
            for _ in range(count):
                seen += ((plain(batch), loader.state_dict()) for batch in loader)
        except fl.DataError as error:
            if "every record of this rank's batch" not in str(error):
                raise
            seen.append(str(error))
        return seen


@check(chance=0.7)
def workers_change_no_batch_and_no_state(case, rng):
    case = case.but(drop_last=False, fill_last="real")
    run = (rng.randrange(case.world), case.world), rng.randrange(3), rng.choice([1, 1, 2])
    workers = other_workers(rng)
    if rng.random() < 0.12:  # they take long to start
        workers |= {"executor": "processes", "num_workers": rng.randint(1, 2)}
    assert passes_of(case.but(**workers), *run) == passes_of(case, *run)


@check(lambda case: case.first_pass and case.first_pass.steps and not case.model.faults, chance=0.4)
def batch_fn_gets_each_batch_with_random_numbers_of_its_own(case, rng):
    """They are the same on any workers, and after resuming."""
    drawing = case.but(batch_fn=lambda batch, rng: {"batch": batch, "draw": int(rng.integers(1 << 62))})
    run, step = drawing.run(), rng.randrange(len(case.first_pass.steps))
    assert plain([made["batch"] for made in run.batches]) == plain(case.first_pass.batches)
    assert run.states == case.first_pass.states
    assert plain(drawing.but(**other_workers(rng)).run().steps) == plain(run.steps)
    if step + 1 < len(run.steps):
        assert plain(drawing.run(run.states[step]).steps) == plain(run.steps[step + 1 :])
    with suppress(Refused):
        both = run.batches + drawing.run(run.states[-1]).batches
        draws = [made["draw"] for made in both if "real" not in made["batch"] or any(made["batch"]["real"])]
        assert len(set(draws)) == len(draws)


def resume(case, run, step, rng, again):
    """From the state after a step: on the same ranks, on others, and then from a state of those."""
    state = run.states[step]
    same = (case.but(**other_workers(rng)) if rng.random() < 0.2 else case).run(state)
    assert plain(same.steps) == plain(run.steps[step + 1 :])
    keys = ["epoch", "step", "row"]
    assert [[s[key] for key in keys] for s in same.states] == [[s[key] for key in keys] for s in run.states[step + 1 :]]

    changes = {} if {"bucket_by", "group_by"} & set(case.options) else {"batch_size": rng.randint(1, 5)}
    changes |= {} if case.drops_groups else {"drop_last": False, "fill_last": "real"}
    other = case.but(rng.randint(1, 4), **changes)
    with suppress(Refused):
        rest = other.run(state)
        served, owed = case.rows(rest.batches), case.rows(same.batches)
        if case.options.get("steps") or case.drops_groups:
            assert served[: len(owed)] == owed[: len(served)]
            assert served or case.model.faults or case.drops_groups
        elif case.options.get("drop_last"):
            before = len(case.rows(batch for batches in run.steps[: step + 1] for batch in batches))
            assert served == case.epoch(state["epoch"])[before:]
        else:
            assert served == owed
        if again and len(rest.states) > 1:
            resume(other, rest, rng.randrange(len(rest.states) - 1), rng, again=False)


@check(lambda case: case.first_pass and case.first_pass.states)
def a_state_continues_with_the_next_row_on_any_ranks(case, rng):
    run = case.first_pass
    if rng.random() < 0.5 and not run.states[-1]["step"]:
        with suppress(Refused):
            run = case.run(run.states[-1])
    assert all(
        len(json.dumps(state)) < (500 * max(2, case.model.leaves) if case.model.stream else 1000)
        for state in run.states
    )
    steps = range(len(run.states) - 1)
    for number, step in enumerate(rng.sample(steps, min(len(steps), max(1, 4 // case.world)))):
        resume(case, run, step, rng, again=not number and rng.random() < 0.5)


@check(lambda case: case.first_pass and len(case.first_pass.steps) > 1, chance=0.4)
def a_pickled_loader_goes_on_where_it_was(case, rng):
    run, rank = case.first_pass, rng.randrange(case.world)
    count = rng.randrange(1, len(run.steps))
    with case.loader((rank, case.world)) as loader:
        batches = iter(loader)
        list(islice(batches, count))
        copy = pickle.loads(pickle.dumps(loader))
    with copy:
        assert plain(list(copy)) == plain([step[rank] for step in run.steps[count:]])


@check(lambda case: case.first_pass and case.first_pass.states)
def a_state_of_another_order_is_refused(case, rng):
    changes = rng.choice([{"seed": 99}, {"shuffle": not case.options.get("shuffle"), "shuffle_buffer": 10_000}])
    with case.but(**changes).loader() as loader, pytest.raises(fl.StateError, match=next(iter(changes))):
        loader.load_state_dict(through_json(case.first_pass.states[0]))


@check(lambda case: case.model.faults and not case.model.endless)
def bad_records_are_listed_or_raised_with_their_places(case, rng):
    case, expected = case.but(steps=None, drop_last=False), case.expected(0)
    certain = {row.origins[0][1:] for row in [*expected.rows, *expected.dropped] if row.bad}
    with case.but(**other_workers(rng)).loader() as loader:
        batches = plain(list(loader))
        listed = places(loader.skipped)
    assert certain <= listed <= case.model.faults
    if not certain:  # a stream may list a record that it read ahead, and raises none that it does not reach
        return
    before = []
    with pytest.raises(fl.DataError) as caught, case.but(on_error="raise").loader() as loader:
        before.extend(map(plain, loader))
    assert places([caught.value]) <= case.model.faults
    if not case.model.stream:
        assert before == batches[: len(before)]


def origins_of(found):
    return tuple((name, *place(path, record)) for name, path, record in found)


@check(lambda case: not case.model.stream and case.model.size)
def a_dataset_s_rows_know_their_origins(case, rng):
    if case.model.varies:
        with pytest.raises(ValueError, match=r"loader\.origins"):
            case.source.origin(0)
        return
    for index, row in enumerate(case.model.expect(0, False).rows):
        assert origins_of(case.source.origin(index)) == row.origins


@check(lambda case: case.first_pass and case.first_pass.steps and (case.world == 1 or not case.model.faults))
def a_step_s_rows_know_their_origins(case, rng):
    rank, epoch = rng.randrange(case.world), rng.randrange(2) * has_epochs(case)
    case = case.but(drop_last=False, fill_last="real")
    with case.loader((rank, case.world)) as loader:
        loader.set_epoch(epoch)
        steps = [(loader.step - 1, batch) for batch in loader]  # a step whose records are all skipped has no batch
        if not steps:
            return
        (step, batch), state = rng.choice(steps), loader.state_dict()
        origins = [origins_of(found) for found in loader.origins(step, epoch)]
        assert loader.state_dict() == state
    expected, rows = case.model.vaguest, case.rows([batch], repeats=True)
    assert len(origins) == len(rows)
    for row, found in zip(rows, origins, strict=True):
        if expected.repacked:
            tokens = set(row["input_ids"]) or {None}  # a document that was not packed may be empty
            sharing = [own for own in expected.possible if tokens & (set(own.values["input_ids"]) or {None})]
            assert set(found) <= {origin for own in sharing for origin in own.origins}
            assert len(found) == max(row.get("segment_ids", [len(found)]))
        else:
            names = [name for name in case.model.known if name != "input_ids" or not case.pad]
            assert found in [own.origins for own in expected.possible if all(own.values[n] == row[n] for n in names)]


class Ballast:
    """Stands for the memory that a row takes."""


@check(lambda case: case.model.stream and not case.model.faults and case.epoch(0), chance=0.25)
def a_stream_holds_no_rows_that_it_has_dropped_or_served(case, rng):
    """A flood of rows is mixed in, and those that are still alive are counted whenever another is made."""
    alive, counts, example = weakref.WeakSet(), [], case.epoch(0)[0]

    def flood(seed):
        while True:
            counts.append(len(alive))
            alive.add(ballast := Ballast())
            yield {**example, "ballast": ballast}

    def most_alive(rows, count):
        counts.clear()
        with fl.DataLoader(rows, 2, shuffle=True, shuffle_buffer=4, collate_fn=len, num_workers=0) as loader:
            assert list(islice(loader, count))
        return max(counts)

    own = case.source.map(lambda row: {**row, "ballast": None})
    rows = fl.mix([own, fl.Stream.from_generator(flood)], [1, 19])
    window = 2 * 4
    assert most_alive(rows.filter(lambda row: row["ballast"] is None), 3) <= 2 * window
    assert most_alive(rows, 40) <= 4 * window


@check(lambda case: case.first_pass and case.first_pass.steps, chance=0.3)
def a_batch_is_the_user_s(case, rng):
    """Writing over every batch changes no other batch, and no row of the source."""
    rank = rng.randrange(case.world)
    with case.but(**other_workers(rng)).loader((rank, case.world)) as loader:
        for _ in range(2):
            loader.set_epoch(0)
            kept = []
            for batch, step in zip(loader, case.first_pass.steps, strict=True):
                assert plain(batch) == plain(step[rank])
                for column in batch.values():
                    if isinstance(column, fl.Ragged):
                        column.values[...] = 1
                    elif isinstance(column, np.ndarray):
                        column[...] = 1
                    else:
                        for value in column:
                            if isinstance(value, np.ndarray) and "collate_fn" not in case.options:
                                value[...] = 1
                kept.append((batch, plain(batch)))
            assert all(plain(batch) == before for batch, before in kept)


@check(lambda case: case.first_pass and case.first_pass.steps, chance=0.4)
def a_pass_that_is_left_leaves_nothing_behind(case, rng):
    """By the source's earlier passes, its files that stay mapped are open already."""
    forks = multiprocessing.get_all_start_methods()[0] == "fork"  # the other ways keep a server process
    workers = {"executor": "processes", "num_workers": 2} if rng.random() < 0.06 and forks else other_workers(rng)
    before = set(threading.enumerate()), held()
    loader = case.but(**workers).loader((0, case.world))
    stop, how = rng.randrange(len(case.first_pass.steps)), rng.choice([None, RuntimeError, KeyboardInterrupt])
    with suppress(RuntimeError, KeyboardInterrupt):
        for step, _ in enumerate(loader):
            if step == stop:
                if how:
                    raise how
                break
    if not has_epochs(case):
        loader.close()  # a whole pass of `steps` may keep its stream open for the next
    assert set(threading.enumerate()) <= before[0]
    children, handles = held()
    assert children <= before[1][0]
    assert handles <= before[1][1]
