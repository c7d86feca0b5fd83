"""The table of sources. An entry gets the recipe and whether to make a Stream, and gives the new source's model."""

from dataclasses import replace
from itertools import pairwise, zip_longest

from tests.model.expected import Expected, Row
from tests.model.recipe import SOURCES, entry
from tests.model.user import LONGEST, document, tokens

DOCUMENT = {"id": "int64", "input_ids": "int64", "kind": "str", "score": "float64"}


def values_of(number):
    row = document(number)
    return {**row, "input_ids": tuple(row["input_ids"])}


def new_numbers(recipe, least=1):
    """The first document has tokens and a score, from which a reader can tell their types."""
    first = recipe.documents + recipe.rng.randint(1, 40)
    while not all(document(first).values()):
        first += 1
    size = max(least, recipe.rng.choice([0, 1, 2, 3, *[recipe.rng.randint(4, 24)] * 10]))
    recipe.documents = first + size
    return range(first, first + size)


def cut(recipe, numbers):
    """Into one to three parts."""
    edges = {numbers.start, numbers.stop, *(recipe.rng.choice(numbers) for _ in range(recipe.rng.randint(0, 2)))}
    return [range(*pair) for pair in pairwise(sorted(edges))]


def defined(recipe, code, rows, columns, stream, stays_ordered=False):
    def expect(epoch, shuffle):
        return Expected.of(rows, ordered=stays_ordered or not shuffle)

    faults = frozenset(row.origins[0][1:] for row in rows if row.bad)
    return recipe.define(code, expect, columns=columns, stream=stream, faults=faults, longest=LONGEST)


def in_memory(name, code, least=1, weight=1.0):
    def source(recipe, stream):
        numbers = new_numbers(recipe, least)
        rows = [Row(values_of(n), ((0, None, index),)) for index, n in enumerate(numbers)]
        return defined(recipe, f"fl.as_dataset({code.format(numbers)})", rows, DOCUMENT, stream=False)

    source.__name__ = name
    entry(SOURCES, lambda stream: not stream, weight)(source)


def in_files(writer, suffix, columns=DOCUMENT, format=None, values=values_of, first=0, breaks=False, weight=1.0):
    """`writer` is in user.py. `first` is the number that errors give a file's first record."""

    def source(recipe, stream):
        rng, stem, rows, files = recipe.rng, recipe.fresh("file"), [], []
        damaged = breaks and rng.random() < 0.3
        for part, numbers in enumerate(cut(recipe, new_numbers(recipe))):
            path = f"{stem}-{part}{suffix}"
            broken = [n for n in numbers[2:] if damaged and rng.random() < 0.2]
            files.append(f"{writer}({path!r}, {numbers}{f', broken={broken}' if broken else ''})")
            for record, n in enumerate(numbers, first):
                rows.append(Row({name: values(n)[name] for name in columns}, ((0, path, record),), n in broken))
        arguments = f"[{', '.join(files)}]" + (f", {format}" if format else "")
        if stream or not damaged or rng.random() < 0.5:
            return defined(recipe, f"fl.{'stream' if stream else 'read'}({arguments})", rows, columns, stream)
        good = [row for row in rows if not row.bad]
        result = defined(recipe, f"fl.read({arguments}, on_error='skip')", good, columns, stream)
        return skipping(recipe, result, rows)

    source.__name__ = f"files{suffix}"
    entry(SOURCES, weight=weight)(source)


def skipping(recipe, source, rows):
    """Adds a check that the source lists the bad ones among these rows, and those that earlier steps left out."""
    skipped = source.skipped | {row.origins[0][1:] for row in rows if row.bad}
    recipe.lines.append(f"assert places({source.name}.skipped) == set({sorted(skipped, key=str)})")
    return replace(source, skipped=skipped)


def in_folders(format, suffix, column, kind, value):
    def source(recipe, stream):
        root, classes = recipe.fresh("folder"), cut(recipe, new_numbers(recipe))
        rows = [
            Row({column: value(n), "label": label}, ((0, f"{root}/class{label}/{n:04}{suffix}", None),))
            for label, numbers in enumerate(classes)
            for n in numbers
        ]
        code = f"fl.{'stream' if stream else 'read'}(folder({root!r}, {suffix!r}, {classes}), fl.{format}())"
        return defined(recipe, code, rows, {column: kind, "label": "labels"}, stream)

    source.__name__ = format
    entry(SOURCES, weight=0.5)(source)


in_memory("columns", "columns({})", least=0, weight=3)
in_memory("rows", "[typed_document(n) for n in {}]")
in_memory("arrow_table", "table({})", least=0)
in_memory("memory_map", "mapped('map-{0.start}.npy', {0})", weight=0.5)
in_memory("own_object", "Shelf({})", weight=2)

in_files("jsonl", ".jsonl", first=1, breaks=True, weight=3)
in_files("jsonl", ".jsonl.gz", first=1, breaks=True)
in_files("csv", ".csv", {"id": "int64", "kind": "str", "score": "float64"}, first=2, breaks=True, weight=2)
in_files("lines", ".txt", {"text": "str"}, values=lambda n: {"text": str(n)}, first=1)
in_files("wrapped", ".json", format="fl.JSONL(field='data')", first=2, weight=0.5)
in_files(
    "escaped",
    ".dat",
    {"id": "int64", "kind": "str"},
    r"fl.CSV(delimiter='::', escape='\\', extra_cells='ignore')",
    first=2,
    weight=0.5,
)
in_files(
    "stray", ".text", {"text": "str"}, r"fl.Lines(newline='\n')", lambda n: {"text": f"{n}\r."}, first=1, weight=0.3
)
in_files("parquet", ".parquet", weight=2)
in_files("arrow", ".arrow", weight=0.5)
in_files("arrow", ".arrows", weight=0.5)
in_files("tfrecord", ".tfrecord", {**DOCUMENT, "score": "float32"}, "fl.TFRecord(FEATURES)", breaks=True)
in_files(
    "tar",
    ".tar",
    {"key": "str", "txt": "bytes"},
    values=lambda n: {"key": str(n), "txt": document(n)["kind"].encode()},
)
in_files("megatron", ".bin", {"input_ids": "uint16"})
in_files("npy", ".npy", {"input_ids": "int64"}, "fl.Tokens()", lambda n: {"input_ids": tuple(tokens(n, 3))})
in_files(
    "npz", ".npz", {"id": "int64", "input_ids": "int64"}, values=lambda n: {"id": n, "input_ids": tuple(tokens(n, 3))}
)
in_files("lines", ".own", format="fl.Reader(own_format)")
in_files(
    "tar",
    ".typed",
    {"key": "str", "kind": "str"},
    "fl.Tar({'kind': ('text;txt', str)})",
    lambda n: {"key": str(n), "kind": document(n)["kind"]},
    weight=0.5,
)

in_folders("TextFolder", ".txt", "text", "str", str)
in_folders("ImageFolder", ".png", "image", "bytes", lambda n: str(n).encode())


@entry(SOURCES, weight=0.5)
def as_published(recipe, stream):
    root = recipe.fresh("root") + recipe.rng.choice(["", ".zip"])
    shards = {f"part={part}/train.parquet": numbers for part, numbers in enumerate(cut(recipe, new_numbers(recipe)))}
    rows = [
        Row({**values_of(n), "part": part}, ((0, f"{root}/{name}", record),))
        for part, (name, numbers) in enumerate(shards.items())
        for record, n in enumerate(numbers)
    ]
    arguments = f"published({root!r}, {shards}), fl.Parquet(partitions=True), split='train'"
    return defined(
        recipe, f"fl.{'stream' if stream else 'read'}({arguments})", rows, {**DOCUMENT, "part": "int64"}, stream
    )


@entry(SOURCES, weight=0.5)
def images_with_captions(recipe, stream):
    root, classes = recipe.fresh("folder"), cut(recipe, new_numbers(recipe))
    rows = [
        Row(
            {"image": str(n).encode(), "label": label, "text": str(n)},
            ((0, f"{root}/train/class{label}/{n:04}.png", None),),
        )
        for label, numbers in enumerate(classes)
        for n in numbers
    ]
    arguments = f"captioned({root!r}, '.png', {classes}), fl.ImageFolder(beside={{'text': '.txt'}}), split='train'"
    code = f"fl.{'stream' if stream else 'read'}({arguments})"
    return defined(recipe, code, rows, {"image": "bytes", "label": "labels", "text": "str"}, stream)


@entry(SOURCES, lambda stream: stream, weight=4)
def generators(recipe, stream):
    numbers = new_numbers(recipe, least=0)
    parts = cut(recipe, numbers) if numbers else [numbers]
    in_turn = [n for turn in zip_longest(*parts) for n in turn if n is not None]
    rows = [Row(values_of(n), ((0, None, index),)) for index, n in enumerate(in_turn)]
    code = f"fl.Stream.from_generator(lambda part: map(typed_document, {parts}[part]), seeds=range({len(parts)}))"
    return defined(recipe, code, rows, DOCUMENT, stream, stays_ordered=True)
