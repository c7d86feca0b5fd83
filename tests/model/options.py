"""The table of the loader's options. Each entry is tried in turn, and gives the code of the arguments that it adds."""

from tests.model.expected import PACKED
from tests.model.recipe import OPTIONS, entry


def option(chance, when=lambda source, options: True):
    return entry(OPTIONS, when, chance)


def has_tokens(source, options):
    return "input_ids" in source.columns


@option(1)
def batch_size(recipe, source, options):
    return {"batch_size": recipe.rng.randint(1, 5), "seed": recipe.rng.randrange(4)}


@option(0.7)
def shuffle(recipe, source, options):
    return {"shuffle": True}


@option(1, lambda source, options: source.faults)
def on_error(recipe, source, options):
    return {"on_error": "'skip'"}


@option(0.25, lambda source, options: not source.stream and source.size)
def weights(recipe, source, options):
    return {"weights": [9, *recipe.rng.choices([0, 1, 1, 2], k=source.size - 1)]}


@option(0.1, has_tokens)
def pad_everything(recipe, source, options):
    return {"pad": 0}


@option(0.4, lambda source, options: has_tokens(source, options) and "pad" not in options)
def pad(recipe, source, options):
    choices = ["side='left'", "multiple_of=4", "dtype='int32'", "attention_mask='attention'", "lengths='lengths'"]
    if not source.packed:
        choices.append(recipe.rng.choice(["length=5", "max_length=3"]))
        choices.append("keep='last'")
    choices.append("axis=-1")
    chosen = [choice for choice in choices if recipe.rng.random() < 0.3]
    if "length=5" in chosen or "max_length=3" in chosen:
        chosen = [choice for choice in chosen if choice != "multiple_of=4"]
    return {"pad": f"{{'input_ids': fl.Pad({', '.join(['0', *chosen])})}}"}


@option(0.4, lambda source, options: {"input_ids", "position_ids"} <= set(source.columns) and "pad" not in options)
def pad_to_one_width(recipe, source, options):
    return {"pad": "{('input_ids', 'position_ids'): 0}"}


@option(0.1, lambda source, options: "pad" not in options)
def collate_fn(recipe, source, options):
    return {"collate_fn": "collate"}


def measurable(source, options):
    return has_tokens(source, options) and not source.endless and (source.stream or not source.random)


def keys(source, *kinds):
    """The columns of these types that a loader can plan by: it can read them ahead, and no value is missing."""
    if source.endless or (source.random and not source.stream):
        return []
    names = [name for name, kind in source.columns.items() if kind in kinds and name not in PACKED]
    rows = source.vaguest.possible
    return [name for name in names if not any(isinstance(row.values.get(name), tuple | None) for row in rows)]


KEY_TYPES = ("str", "labels", "int64", "bool", "float32", "float64")


@option(0.35, lambda source, options: "weights" not in options and keys(source, *KEY_TYPES))
def group_by(recipe, source, options):
    names = keys(source, *KEY_TYPES)
    fewest = min(names, key=lambda name: len({row.values[name] for row in source.vaguest.possible}))
    return {"group_by": repr(recipe.rng.choice([fewest, fewest, fewest, recipe.rng.choice(names)]))}


@option(0.15, lambda source, options: not (source.stream or source.varies or {"weights", "group_by"} & set(options)))
def group_by_given_keys(recipe, source, options):
    return {"group_by": f"np.array({recipe.rng.choices([0.5, 1.0, 2.0], k=source.size)})"}


def float_lengths(source):
    rows = source.vaguest.possible
    return [name for name in keys(source, "float32", "float64") if all(row.values[name] >= 0 for row in rows)]


@option(0.5, lambda source, options: float_lengths(source))
def bucket_by_floats(recipe, source, options):
    name = recipe.rng.choice(float_lengths(source))
    budget = 2.5 * max((row.values[name] for row in source.vaguest.possible), default=0) + 0.25
    return {"bucket_by": repr(name)} | ({} if "weights" in options else {"max_tokens": budget})


@option(0.45, lambda source, options: measurable(source, options) and "bucket_by" not in options)
def bucket_by(recipe, source, options):
    return {"bucket_by": "'input_ids'"}


@option(0.15, lambda source, options: not source.stream and "bucket_by" not in options)
def bucket_by_given_lengths(recipe, source, options):
    lengths = f"np.array({recipe.rng.choices(range(1, 9), k=source.size)}, np.int64)"
    return {"bucket_by": lengths + recipe.rng.choice(["", " / 4"])}


@option(0.5, lambda source, options: options.get("bucket_by") == "'input_ids'" and "weights" not in options)
def max_tokens(recipe, source, options):
    cap = options["batch_size"] if recipe.rng.random() < 0.3 else None
    return {"max_tokens": recipe.rng.choice([12, 24, 40]), "batch_size": cap}


@option(1, lambda source, options: source.stream and {"shuffle", "bucket_by", "group_by"} & set(options))
def shuffle_buffer(recipe, source, options):
    sizes = [1, 2, 3, 3, 5, 8]
    return {"shuffle_buffer": recipe.rng.choice(sizes if source.endless else [*sizes, 40, 10_000])}


def may_drop(source, options):
    """Where no block can fill a batch of a group, drop_last is refused."""
    return "group_by" not in options or 2 * options.get("shuffle_buffer", 10_000) >= (options["batch_size"] or 0)


@option(0.25, may_drop)
def drop_last(recipe, source, options):
    return {"drop_last": True}


@option(0.6, lambda source, options: "drop_last" not in options)
def fill_last(recipe, source, options):
    return {"fill_last": "'real'"}


@option(0.25, lambda source, options: source.has_rows and not {"group_by", "drop_last"} <= set(options))
def steps(recipe, source, options):
    """Few for a short stream, which is opened anew for each of its epochs."""
    return {"steps": recipe.rng.randint(1, min(1 + source.size // 8, 3) if source.stream else 4)}


@option(1, lambda source, options: source.endless)
def steps_of_an_endless_stream(recipe, source, options):
    return {"steps": recipe.rng.randint(1, 2)}
