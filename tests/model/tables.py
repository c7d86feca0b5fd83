"""Entries of the table of transforms: those that turn a table's columns into a model's input."""

import statistics
from collections import Counter

import numpy as np

from tests.model.transforms import NUMBERS, adding, settled, transform
from tests.model.user import KINDS

MURMUR3 = {"ant": 2690972924, "bee": 2988173616, "cat": 1751422759}  # by scikit-learn


def can_fit(source):
    return settled(source) and not source.faults and source.size


def has_kinds(source):
    return source.columns.get("kind") == "str"


@transform(has_kinds, weight=3)
def encode_labels_with_unknown(recipe, source):
    """Of one column or several, with classes that are fitted or given."""
    rng = recipe.rng
    names = ["kind", *source.of_type("int64")[: rng.randrange(2)]] if not source.packed else ["kind"]
    least, most = rng.choice([1, 2, 5]), rng.choice([None, 2, 3])
    if fitted := can_fit(source) and rng.random() < 0.7:
        classes = {}
        for name in names:
            counts = Counter(row.values[name] for row in source.vaguest.rows)
            common = sorted((key for key in counts if counts[key] >= least), key=lambda key: (-counts[key], key))
            classes[name] = ["?", *sorted(common[: most and most - 1])]
    else:
        classes = {name: ["?", *rng.sample(KINDS if name == "kind" else range(60), 2)] for name in names}
    options = f"min_freq={least}, max_size={most}" if fitted else classes

    def encoded(values):
        return values | {name: own.index(values[name]) if values[name] in own else 0 for name, own in classes.items()}

    code = f"encode_labels({names}, {options}, unknown='?')"
    columns = source.columns | dict.fromkeys(names, "labels")
    result = recipe.call(source, code, lambda rows: rows.mapped(encoded), columns=columns)
    recipe.lines.append(f"assert {result.name}.classes.items() >= {classes}.items()")
    return result


@transform(has_kinds, weight=2)
def hash_labels(recipe, source):
    buckets = recipe.rng.choice([2, 7, 1000])
    code = f"hash_labels('kind', {buckets})"
    return adding(recipe, source, code, "kind", "int64", lambda values: 1 + MURMUR3[values["kind"]] % (buckets - 1))


@transform(lambda source: source.of_type(*NUMBERS) and not source.packed, weight=2)
def standardize(recipe, source):
    """Fitted moments are checked, and then others are used, with which the model's values are exact."""
    name = recipe.rng.choice(source.of_type(*NUMBERS))
    if can_fit(source) and (known := [row.values[name] for row in source.vaguest.rows if row.values[name] is not None]):
        moments = statistics.fmean(known), statistics.pstdev(known)
        recipe.lines.append(f"assert {source.name}.standardize({name!r}).moments[{name!r}] == pytest.approx({moments})")
    mean, deviation = recipe.rng.choice([(0.25, 2), (-3.25, 0)])

    def scaled(values):
        return None if values[name] is None else float(np.float32((values[name] - mean) / (deviation or 1)))

    return adding(recipe, source, f"standardize({name!r}, {{{name!r}: {mean, deviation}}})", name, "float32", scaled)


@transform(lambda source: "id" in source.columns and not source.packed, weight=2)
def map_some_columns(recipe, source):
    name, format = recipe.fresh("c"), recipe.rng.choice(["numpy", "arrow"])
    function = f"lambda batch: {{{name!r}: np.asarray(batch['id'], np.int64) + 1}}"
    code = f"map_batches({function}, columns='id', format={format!r})"
    return adding(recipe, source, code, name, "int64", lambda values: values["id"] + 1)


@transform(lambda source: not source.packed)
def map_in_arrow(recipe, source):
    return recipe.call(source, "map_batches(lambda table: table, format='arrow')", lambda rows: rows)
