"""The checks of what a long run needs: looking at steps, passing over them, and changing a mix on the way."""

import warnings
from collections import Counter
from itertools import islice

import pytest

import feedline as fl
from tests.batches import plain, through_json
from tests.model.case import Case
from tests.model.promises import bag, check, other_workers


@check(lambda case: case.first_pass and case.first_pass.steps and not case.model.faults, chance=0.6)
def peek_and_advance_agree_with_the_pass(case, rng):
    run, rank = case.first_pass, rng.randrange(case.world)
    own = plain([step[rank] for step in run.steps])
    taken, passed, seen = (rng.randrange(len(own)) for _ in range(3))
    with case.but(**other_workers(rng)).loader((rank, case.world)) as loader:
        batches = iter(loader)
        list(islice(batches, taken))
        assert plain(loader.peek(seen, 0)) == own[seen]
        loader.advance(passed)
        done = min(taken + passed, len(own))
        with case.loader((rank, case.world)) as stepped:
            if done:
                stepped.load_state_dict(through_json(run.states[done - 1]))
            assert (loader.consumed, loader.state_dict()["row"]) == (stepped.consumed, stepped.state_dict()["row"])
        assert plain(list(batches)) == own[done:]


def tagged(source, tag):
    return source.map(lambda row: {**row, "tag": tag})


@check(lambda case: case.model.has_rows and not case.model.faults and case.model.leaves < 4, chance=0.5)
def each_source_of_a_mix_goes_on_where_it_stopped_when_the_mix_changes(case, rng):
    """The sources are copies of the case's. The first must give the rows that it gives in a mix of its own."""
    length, stream = 30, case.model.stream
    sources = {f"copy {tag}": tagged(case.source, tag) for tag in range(3)}
    kept = ["shuffle", "shuffle_buffer", "bucket_by", "max_tokens"] if stream else []
    options = {key: case.options[key] for key in ["batch_size", "seed", "num_workers", *kept] if key in case.options}
    if not {"shuffle", "bucket_by"} & set(options):  # it was there for group_by
        options.pop("shuffle_buffer", None)
    if not stream:  # whose budget is left out
        options["batch_size"] = options["batch_size"] or 3

    def mixed(weights, world, **changes):
        names = weights if isinstance(weights, dict) else weights[0][1]
        mix = fl.mix({name: sources[name] for name in names}, weights, length=length)
        return Case(case.seed, case.model, mix, world, options | {"fill_last": "real"} | changes)

    weights, state, rows = {"copy 0": 2, "copy 1": 1}, None, []
    for changes in reversed(range(rng.randint(2, 4))):
        names = list(weights)
        later = {name: rng.randint(name == "copy 0", 3) for name in names}
        now = mixed(
            [(0, weights), (rng.randint(1, length), later)] if rng.random() < 0.4 else weights, rng.randint(1, 3)
        )
        with now.loader() as loader, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the mix has changed(?!.*passed over)")
            if state is not None:
                loader.load_state_dict(state, strict=False)
            state = loader.state_dict()
        run = now.run(state)
        stop = rng.randrange(len(run.steps)) if changes and run.steps else len(run.steps)
        rows += now.rows(batch for step in run.steps[:stop] for batch in step)
        state = through_json(run.states[stop - 1] if stop else state)
        with now.loader() as loader:
            loader.load_state_dict(state)
            if changes or run.steps:
                assert Counter(loader.consumed) == Counter(f"copy {row['tag']}" for row in rows)
        if rng.random() < 0.5 and "copy 2" not in names:
            names.append("copy 2")
        elif rng.random() < 0.4 and "copy 1" in names and "bucket_by" not in options:
            names.remove("copy 1")
        weights = {name: rng.randint(name == "copy 0", 3) for name in names}

    own = [row for row in rows if not row["tag"]]
    alone = mixed({"copy 0": 1}, 1, shuffle=False, bucket_by=None, max_tokens=None, shuffle_buffer=10_000, batch_size=7)
    assert bag(own) == bag(alone.epoch(0)[: len(own)])
    with alone.but(**options).loader() as loader, pytest.raises(fl.StateError, match=r"copy [12]. was removed"):
        loader.load_state_dict(through_json(mixed({"copy 0": 2, "copy 1": 1}, 1).loader().state_dict()))
