"""The table of the loader's options. Each entry is tried in turn, and gives the code of the arguments that it adds."""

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
    chosen = [choice for choice in choices if recipe.rng.random() < 0.3]
    if "length=5" in chosen or "max_length=3" in chosen:
        chosen = [choice for choice in chosen if choice != "multiple_of=4"]
    return {"pad": f"{{'input_ids': fl.Pad({', '.join(['0', *chosen])})}}"}


@option(0.1, lambda source, options: "pad" not in options)
def collate_fn(recipe, source, options):
    return {"collate_fn": "collate"}


def measurable(source, options):
    return has_tokens(source, options) and not source.endless and (source.stream or not source.random)


@option(0.45, measurable)
def bucket_by(recipe, source, options):
    return {"bucket_by": "'input_ids'"}


@option(0.15, lambda source, options: not source.stream and "bucket_by" not in options)
def bucket_by_given_lengths(recipe, source, options):
    return {"bucket_by": f"np.array({recipe.rng.choices(range(1, 9), k=source.size)}, np.int64)"}


@option(0.5, lambda source, options: options.get("bucket_by") == "'input_ids'" and "weights" not in options)
def max_tokens(recipe, source, options):
    cap = options["batch_size"] if recipe.rng.random() < 0.3 else None
    return {"max_tokens": recipe.rng.choice([12, 24, 40]), "batch_size": cap}


@option(1, lambda source, options: source.stream and {"shuffle", "bucket_by"} & set(options))
def shuffle_buffer(recipe, source, options):
    sizes = [1, 2, 3, 3, 5, 8]
    return {"shuffle_buffer": recipe.rng.choice(sizes if source.endless else [*sizes, 40, 10_000])}


@option(0.25)
def drop_last(recipe, source, options):
    return {"drop_last": True}


@option(0.6, lambda source, options: "drop_last" not in options)
def fill_last(recipe, source, options):
    return {"fill_last": "'real'"}


@option(0.25, lambda source, options: source.has_rows)
def steps(recipe, source, options):
    """Few for a short stream, which is opened anew for each of its epochs."""
    return {"steps": recipe.rng.randint(1, min(1 + source.size // 8, 3) if source.stream else 4)}


@option(1, lambda source, options: source.endless)
def steps_of_an_endless_stream(recipe, source, options):
    return {"steps": recipe.rng.randint(1, 2)}
