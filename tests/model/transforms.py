"""The table of transforms and joins. An entry gets the recipe and a source's model, and gives the new source's."""

from dataclasses import replace
from functools import cache
from importlib.util import find_spec

from tests.model import expected as model
from tests.model.expected import ENDLESS, Expected
from tests.model.recipe import MOST_ROWS, TRANSFORMS, entry
from tests.model.sources import DOCUMENT, skipping, values_of
from tests.model.user import KEYS, KINDS, LONGEST, number

NUMBERS = ("int64", "int32", "float64", "float32")


def transform(when=lambda source: True, weight=1.0):
    return entry(TRANSFORMS, when, weight)


def settled(source):
    """Whether it is a Dataset that can be computed once."""
    return not source.stream and not source.random


def adding(recipe, source, code, name, kind, value, **traits):
    def change(rows):
        return rows.mapped(lambda values: {**values, name: value(values)})

    return recipe.call(source, code, change, columns={**source.columns, name: kind}, **traits)


def keeping(recipe, source, names):
    def change(rows):
        return rows.mapped(lambda values: {name: values[name] for name in names})

    code = f"keep({', '.join(map(repr, names))})"
    return recipe.call(source, code, change, columns={name: source.columns[name] for name in names})


def with_tokens(recipe, source):
    """The source, with a column of int64 tokens."""
    if "input_ids" not in source.columns:
        if "labels" in source.columns.values():  # their classes would outlast the map
            source = keeping(recipe, source, [name for name in source.columns if name in KEYS])
        code = "map(lambda row: typed_document(number(row)))"
        return recipe.call(source, code, lambda rows: rows.mapped(lambda row: values_of(number(row))), columns=DOCUMENT)
    if source.columns["input_ids"] != "int64":
        code = "cast({'input_ids': 'int64'})"
        return adding(recipe, source, code, "input_ids", "int64", lambda values: values["input_ids"])
    return source


# Transforms of single rows


@transform(weight=2)
def map_rows(recipe, source):
    name = recipe.fresh("c")
    code = f"map(lambda row: {{**row, {name!r}: 2 * number(row)}})"
    return adding(recipe, source, code, name, "int64", lambda values: 2 * number(values))


@transform(weight=5)
def random_map(recipe, source):
    name = recipe.fresh("noise")
    code = f"random_map(lambda row, rng: {{**row, {name!r}: int(rng.integers(1 << 62))}})"
    return adding(recipe, source, code, name, "noise", lambda values: None, random=True)


@transform(lambda source: not source.packed)
def augment_images(recipe, source):
    """Each row gets a picture, which ends as one number: the noise that erases a part of it makes each another."""
    name = recipe.fresh("noise")
    kind = recipe.rng.random()
    make, steps = "picture", f"augmenting({name!r}, own={kind < 0.3})"
    if kind > 0.7 and find_spec("simplejpeg"):
        make, steps = "jpeg", f"reducing({name!r})"
    code = f"map(lambda row: {{**row, {name!r}: {make}(number(row))}}).map({steps})"
    code += f".map(lambda row: {{**row, {name!r}: fingerprint(row[{name!r}])}})"
    return adding(recipe, source, code, name, "noise", lambda values: None, random=True)


@transform(lambda source: not source.packed)
def move_masks_and_boxes(recipe, source):
    name = recipe.fresh("noise")
    code = f"map(lambda row: row | annotated(number(row))).map(moving()).map(lambda row: summed_up(row, {name!r}))"
    return adding(recipe, source, code, name, "noise", lambda values: None, random=True)


@transform()
def map_batches(recipe, source):
    name = recipe.fresh("c")
    code = f"map_batches(lambda batch: {{**batch, {name!r}: numbers(batch) + 1}})"
    return adding(recipe, source, code, name, "int64", lambda values: number(values) + 1)


@transform(lambda source: not source.packed and not source.endless)
def map_that_refuses_rows(recipe, source):
    rest = recipe.rng.randrange(5)

    def marked(row):
        return replace(row, bad=row.bad or number(row.values) % 5 == rest)

    faults = source.faults | {row.origins[0][1:] for row in map(marked, source.vaguest.possible) if row.bad}
    code = f"map(lambda row: unless(number(row) % 5 == {rest}, row))"
    return recipe.call(source, code, lambda rows: replace(rows.each(marked), laws=()), faults=faults)


@transform()
def keep(recipe, source):
    names = [name for name in source.columns if name in KEYS or recipe.rng.random() < 0.6]
    return keeping(recipe, source, recipe.rng.sample(names, len(names)))


@transform(lambda source: len(source.columns) > 1 and any(name not in KEYS for name in source.columns))
def drop(recipe, source):
    gone = recipe.rng.choice([name for name in source.columns if name not in KEYS])

    def without(values):
        return {name: value for name, value in values.items() if name != gone}

    return recipe.call(source, f"drop({gone!r})", lambda rows: rows.mapped(without), columns=without(source.columns))


@transform(lambda source: source.of_type(*NUMBERS, "str") and not source.packed)
def rename(recipe, source):
    old, new = recipe.rng.choice(source.of_type(*NUMBERS, "str")), recipe.fresh("c")

    def renamed(values):
        return {new if name == old else name: value for name, value in values.items()}

    code = f"rename({{{old!r}: {new!r}}})"
    return recipe.call(source, code, lambda rows: rows.mapped(renamed), columns=renamed(source.columns))


@transform(lambda source: source.of_type(*NUMBERS) and not source.packed)
def cast(recipe, source):
    name = recipe.rng.choice(source.of_type(*NUMBERS))
    kind = recipe.rng.choice(NUMBERS if "int" in source.columns[name] else NUMBERS[2:])
    return adding(recipe, source, f"cast({{{name!r}: {kind!r}}})", name, kind, lambda values: values[name])


@transform(lambda source: "score" in source.columns)
def fill_missing(recipe, source):
    code = "fill_missing({'score': -1.0})"
    return adding(recipe, source, code, "score", source.columns["score"], lambda values: values["score"] or -1.0)


@transform(lambda source: source.of_type(*NUMBERS) and not source.packed)
def stack(recipe, source):
    name, parts = recipe.fresh("c"), source.of_type(*NUMBERS)[:2]

    def stacked(values, value):
        return {**{key: values[key] for key in values if key not in parts}, name: value}

    def change(rows):
        return rows.mapped(lambda values: stacked(values, tuple(values[part] for part in parts)))

    columns = stacked(source.columns, f"float32[{len(parts)}]")
    return recipe.call(source, f"stack({name!r}, {parts})", change, columns=columns)


@transform(lambda source: source.columns.get("kind") == "str")
def encode_labels(recipe, source):
    classes = recipe.rng.sample(KINDS, len(KINDS))
    code = f"encode_labels('kind', {classes})"
    if settled(source) and not source.faults and recipe.rng.random() < 0.5:
        classes, code = sorted({row.values["kind"] for row in source.vaguest.rows}), "encode_labels('kind')"
    result = adding(recipe, source, code, "kind", "labels", lambda values: classes.index(values["kind"]))
    recipe.lines.append(f"assert {result.name}.classes['kind'] == {classes}")
    return result


@transform()
def with_index(recipe, source):
    name = recipe.fresh("c")
    known = source.expect(None, False).ordered and not source.endless

    def expect(epoch, shuffle):
        rows = source.expect(epoch, False)
        if not known:
            return rows.mapped(lambda values: {**values, name: None})
        return replace(rows, rows=[replace(row, values={**row.values, name: n}) for n, row in enumerate(rows.rows)])

    columns = {**source.columns, name: "int64" if known else "unknown"}
    return recipe.define(f"{source.name}.with_index({name!r})", expect, source, columns=columns)


# Transforms of which rows there are


@transform(lambda source: settled(source) or (source.stream and not source.endless), weight=3)
def filter_rows(recipe, source):
    rest = recipe.rng.randrange(3)
    code = f"filter(lambda row: number(row) % 3 != {rest}"
    if source.stream:
        return recipe.call(source, f"{code})", lambda rows: rows.filtered(lambda values: number(values) % 3 != rest))
    return computed(recipe, source, code, lambda values: number(values) % 3 != rest)


def expandable(source):
    return (source.stream or settled(source)) and not (source.endless or source.packed) and source.size < MOST_ROWS


@transform(expandable, weight=3)
def flat_map(recipe, source):
    name, rest = recipe.fresh("c"), recipe.rng.randrange(4)
    made = f"{{**row, {name!r}: copy}} for copy in range((number(row) + {rest}) % 4)"
    code = f"flat_map(lambda row: {recipe.rng.choice([f'[{made}]', f'({made})'])}"

    def change(rows):
        return rows.flat_mapped(lambda values: [{**values, name: n} for n in range((number(values) + rest) % 4)])

    columns = {**source.columns, name: "int64"}
    if source.stream:  # the new rows share what was drawn for their row
        return recipe.call(source, f"{code})", change, columns=columns, twins=source.twins or source.random)
    return replace(computed(recipe, source, code, change=change), columns=columns)


@transform(lambda source: not source.packed)
def tokenize(recipe, source):
    """The tokens become text, and then tokens again."""
    source = with_tokens(recipe, source)
    code = "map(lambda row: {**row, 'input_ids': spelled_out(row['input_ids'])})"
    code += f".map(Tokenize('input_ids', word_tokenizer({recipe.documents}))).cast({{'input_ids': 'int64'}})"
    return recipe.call(source, code, lambda rows: rows)


@transform(lambda source: expandable(source) and not source.packed)
def chat(recipe, source):
    """The tokens become a prompt and its completion, and then tokens again, without the end token."""
    source = keeping(recipe, with_tokens(recipe, source), ["input_ids"])
    code = "map(lambda row: {'prompt': spelled_out(row['input_ids'][:1]), "
    code += "'completion': spelled_out(row['input_ids'][1:])})"
    code += f".flat_map(Chat(word_tokenizer({recipe.documents}), template_kwargs={{'eos_token': '<end>'}})"
    source = recipe.call(source, f"{code})", lambda rows: rows) if source.stream else computed(recipe, source, code)
    return recipe.call(
        source, "map(lambda row: {'input_ids': row['input_ids'][:-1].astype(np.int64)})", lambda rows: rows
    )


def computed(recipe, source, code, keep=lambda values: True, change=lambda rows: rows):
    """A call that reads a whole Dataset. `code` lacks its closing bracket."""
    code += f"{'' if code.endswith('(') else ', '}on_error='skip')" if source.faults else ")"
    result = recipe.call(source, code, lambda rows: Expected.of(change(rows.filtered(keep)).rows), faults=frozenset())
    return skipping(recipe, result, source.vaguest.rows) if source.faults else result


@transform(settled, weight=2)
def cache_in_memory(recipe, source):
    return computed(recipe, source, "cache(")


@transform(settled)
def cache_in_a_folder(recipe, source):
    """Twice, so that the second finds what the first has saved."""
    code = f"cache('saved', key={recipe.fresh('key')!r}"
    computed(recipe, source, code)
    return computed(recipe, source, code)


@transform(lambda source: not source.stream and source.size)
def select(recipe, source):
    indices = recipe.rng.choices(range(-source.size, source.size), k=recipe.rng.randint(1, 20))
    rows = [index % source.size for index in indices]
    twins = source.twins or source.random
    return recipe.call(source, f"select({indices})", lambda expected: expected.at(rows), twins=twins)


@transform(lambda source: not source.stream)
def slices(recipe, source):
    text, cut = recipe.rng.choice([("[1:]", slice(1, None)), ("[:-2]", slice(-2)), ("[::-2]", slice(None, None, -2))])
    rows = range(source.size)[cut]
    return recipe.define(source.name + text, lambda *run: source.expect(*run).at(rows), source)


@transform(lambda source: not source.stream and source.size, weight=2)
def split(recipe, source):
    """A part has the same rows in every epoch, also where its source does not."""
    rng = recipe.rng
    ratios = rng.choice([[3, 1], [1, 1, 1]])
    options = {"seed": rng.randrange(3)} if rng.random() < 0.8 else {"shuffle": False}
    if source.overlaps:
        recipe.lines += ["with pytest.raises(ValueError, match='overlap'):", f"    {source.name}.split({ratios})"]
        options = {"shuffle": False}
    if settled(source) and not source.faults and "kind" in source.columns and rng.random() < 0.5:
        options["stratify"] = "kind"
    part = rng.choice([0, 0, 1])
    first = source.expect(0, False)
    rows = model.split_parts([str(row.values.get("kind")) for row in first.rows], ratios, **options)[part]
    code = f"{source.name}.split({ratios}, {', '.join(f'{key}={value!r}' for key, value in options.items())})[{part}]"
    return recipe.define(code, lambda *run: first.at(rows), source, varies=False)


def readable(source):
    return settled(source) and source.size and not source.faults


def by_kind(recipe, source):
    options = recipe.rng.choice([{"seed": 0}, {"seed": 1}, {"shuffle": False}])
    first, part = source.expect(0, False), recipe.rng.randrange(2)
    rows = model.group_parts([row.values["kind"] for row in first.rows], [2, 1], **options)[part]
    return recipe.define(
        f"{source.name}.split([2, 1], group='kind', **{options})[{part}]", lambda *run: first.at(rows), source
    )


@transform(lambda source: readable(source) and source.columns.get("kind") == "str" and not source.overlaps)
def split_by_groups(recipe, source):
    return by_kind(recipe, source)


@transform(lambda source: readable(source) and source.columns.get("id") == "int64" and source.size > 2, weight=4)
def windows(recipe, source):
    """Of the ids. Each window then gets an id of its own, since that is how the model tells rows apart."""
    rng, name = recipe.rng, recipe.fresh("c")
    by = "kind" if source.columns.get("kind") == "str" and rng.random() < 0.7 else None
    length, stride, ordered = rng.randint(1, 3), rng.choice([1, 1, 2, 3]), rng.random() < 0.5
    source = keeping(recipe, source, ["id", by] if by else ["id"])
    made = model.windows(source.expect(0, False).rows, "id", length, stride, by, ordered)
    rows = [replace(row, values={**row.values, name: row.values["id"], "id": n}) for n, row in enumerate(made)]
    recipe.documents = max(recipe.documents, len(rows))
    code = f"windows({length}, stride={stride}, by={by!r}, order={'id' if ordered else None!r})"
    code += f".rename({{'id': {name!r}}}).with_index('id')"
    traits = {"columns": {**source.columns, name: f"int64[{length}]"}, "overlaps": source.overlaps or stride < length}
    result = recipe.call(source, code, lambda _: Expected.of(rows), **traits)
    return by_kind(recipe, result) if by and rows and not source.overlaps and rng.random() < 0.3 else result


@transform(lambda source: not source.stream and source.size and source.varies, weight=8)
def split_of_a_mix(recipe, source):
    return split(recipe, source)


@transform(lambda source: source.stream, weight=2)
def limit(recipe, source):
    count = recipe.rng.randint(0, 40)
    return recipe.define(
        f"{source.name}.limit({count})",
        lambda epoch, shuffle: source.expect(epoch, False).first(count),
        source,
        endless=False,
    )


@transform(lambda source: source.stream and not source.endless and source.size < MOST_ROWS / 2 and source.has_rows)
def repeat(recipe, source):
    times = recipe.rng.randint(0, 3)
    code = f"{source.name}.repeat({times})"
    return recipe.define(code, lambda epoch, shuffle: model.chained([source.expect(None, shuffle)] * times), source)


def repeatable(source):
    """One of very few rows would be opened too often."""
    return source.stream and not source.endless and source.has_rows and not source.faults and source.size > 5


@transform(repeatable, weight=2)
def repeat_without_end(recipe, source):
    def expect(epoch, shuffle):
        lap = source.expect(None, shuffle)
        return model.chained([lap] * (ENDLESS // lap.count + 1)) if lap.ordered else lap.some(ENDLESS, unbounded=True)

    return recipe.define(f"{source.name}.repeat()", expect, source, endless=True)


def packable(source):
    return not source.packed and (source.stream or (settled(source) and not source.faults))


def packing(recipe, source, split, too_long=None):
    source = source if "input_ids" in source.columns else with_tokens(recipe, source)
    source = source if len(source.columns) == 1 else keeping(recipe, source, ["input_ids"])
    length = recipe.rng.randint(2, 9) if split else recipe.rng.randint(LONGEST, 12)
    overlap = recipe.rng.choice([0, 0, 1]) if split else 0
    windows = source.stream and (source.endless or "small_reads" in recipe.used)
    code = f"pack('input_ids', {length}, split={split}{f', overlap={overlap}' if overlap else ''})"
    if too_long:
        length = recipe.rng.randint(2, LONGEST - 1)
        code = f"pack('input_ids', {length}, split=False, too_long={too_long!r})"
    columns = {**source.columns, "position_ids": "int64", "segment_ids": "int64"}

    def parts(values):
        ids = values["input_ids"]
        cut = [{"input_ids": ids[start : start + length]} for start in range(0, len(ids), length)]
        return {"split": cut, "truncate": cut[:1], "skip": cut if len(cut) == 1 else []}[too_long]

    def change(rows):
        sequences = model.packed(rows.flat_mapped(parts) if too_long else rows, length, split, overlap, windows)
        if not source.endless:
            return sequences
        # The model's last sequence is short, and the stream's is not.
        return sequences.first(sequences.count - 1) if sequences.ordered else sequences.some(ENDLESS, unbounded=True)

    return recipe.call(source, code, change, columns=columns, packed=True, longest=length)


@transform(packable, weight=2)
def pack_whole(recipe, source):
    if source.endless and "small_reads" not in recipe.used:  # each loader would read thousands of rows
        source = limit(recipe, source)
    return packing(recipe, source, split=False)


@transform(lambda source: packable(source) and not source.endless, weight=2)
def pack_split(recipe, source):
    return packing(recipe, source, split=True)


@transform(lambda source: packable(source) and not source.endless, weight=2)
def pack_with_long_documents(recipe, source):
    return packing(recipe, source, split=False, too_long=recipe.rng.choice(["truncate", "skip", "split"]))


@transform()
def pickled(recipe, source):
    return recipe.define(f"pickle.loads(pickle.dumps({source.name}))", source.expect, source)


@transform(lambda source: not source.stream and source.random and not source.varies, weight=0.5)
def refused_after_a_random_transform(recipe, source):
    call = recipe.rng.choice(["cache()", "filter(bool)"])
    recipe.lines += ["with pytest.raises(ValueError):", f"    {source.name}.{call}"]
    return source


# Joins


def partners(recipe, source):
    """The source and one or two more, in any order, cut down to the columns that they share."""
    rng, parts = recipe.rng, [source]
    for _ in range(rng.choice([1, 1, 1, 2])):
        if rng.random() < 0.1:
            parts.append(source)
            continue
        part = recipe.source(rng.choice([0, 0, 1, 1, 2]), stream=rng.random() < (0.7 if source.stream else 0.1))
        part = limit(recipe, part) if part.endless else part
        if source.packed and packable(part) and rng.random() < 0.7:
            part = packing(recipe, part, split=rng.random() < 0.5)
        parts.append(part)
    if source.stream and rng.random() < 0.4:
        parts[0] = random_map(recipe, source)
    rng.shuffle(parts)

    def shared():
        first = parts[0].columns.items()
        return [name for name, kind in first if kind != "labels" and all(p.columns.get(name) == kind for p in parts)]

    if not set(shared()) & set(KEYS) or any(part.packed for part in parts):
        parts = [with_tokens(recipe, part) for part in parts]
    if any("noise" in part.columns.values() for part in parts) and rng.random() < 0.4:
        parts = [with_noise(recipe, part) for part in parts]
    names = shared()
    return [part if len(part.columns) == len(names) else keeping(recipe, part, names) for part in parts]


def with_noise(recipe, source):
    """Joined sources must draw different numbers for a column that they share."""
    code = "random_map(lambda row, rng: {**row, 'noise': int(rng.integers(1 << 62))})"
    return adding(recipe, source, code, "noise", "noise", lambda values: None, random=True)


def joined(recipe, code, parts, combine, varies=False, endless=False):
    """`combine(expects, epoch, shuffle)` gets each part's `expect`."""

    def named(name, part):
        return cache(lambda epoch, shuffle=False: part.expect(epoch, shuffle and part.stream).named(name))

    def walked(part, expect):
        """Among streams, a Dataset is shuffled by the loader's `shuffle` too."""
        return lambda epoch, shuffle=False: (
            replace(expect(epoch), ordered=False) if shuffle and not part.stream else expect(epoch, shuffle)
        )

    names, listed = range(len(parts)), f"[{', '.join(part.name for part in parts)}]"
    if code.startswith("fl.mix") and recipe.count % 2:
        names = [f"part {number}" for number in names]
        listed = f"dict(zip({names}, {listed}))"
    expects = [walked(part, named(name, part)) for name, part in zip(names, parts, strict=True)]
    traits = {name: any(getattr(part, name) for part in parts) for name in ("stream", "packed", "twins", "overlaps")}
    return recipe.define(
        code.format(listed),
        lambda epoch, shuffle: combine(expects, epoch, shuffle),
        parts[0],
        leaves=sum(part.leaves for part in parts),
        random=varies or any(part.random for part in parts),
        varies=varies or any(part.varies for part in parts),
        endless=endless,
        longest=max(part.longest for part in parts),
        faults=frozenset().union(*(part.faults for part in parts)),
        skipped=frozenset().union(*(part.skipped for part in parts)),
        **traits,
    )


def joinable(source):
    return source.leaves < 4 and not source.endless and source.size < MOST_ROWS


def join(weight):
    """Few joins are drawn inside others, or a recipe would grow without end."""

    def register(function):
        def limited(recipe, source):
            if recipe.count >= 12:
                return map_rows(recipe, source)
            result = function(recipe, source)
            # Random numbers after a join must not depend on which of its sources a few rows came from.
            return random_map(recipe, result) if result.stream and recipe.rng.random() < 0.5 else result

        limited.__name__ = function.__name__
        return transform(joinable, weight)(limited)

    return register


def concatenated(recipe, parts):
    def combine(expects, epoch, shuffle):
        return model.chained([expect(epoch, shuffle) for expect in expects], ordered=not shuffle)

    return joined(recipe, "fl.concat({})", parts, combine)


@join(weight=3)
def concat(recipe, source):
    return concatenated(recipe, partners(recipe, source))


@join(weight=1)
def concat_one_by_one(recipe, source):
    whole, *rest = partners(recipe, source)
    for part in [*rest, rest[0]]:
        whole = concatenated(recipe, recipe.rng.sample([whole, part], 2))
    return whole


def drawn_weights(recipe, parts):
    weights = [recipe.rng.choice([1, 1, 2, 3, 7]) for _ in parts]
    weights[0] *= recipe.rng.random() > 0.1
    return tuple(weights)


@join(weight=3)
def mix(recipe, source):
    parts = partners(recipe, source)
    weights = drawn_weights(recipe, parts)
    endless = all(map(repeatable, parts)) and recipe.rng.random() < 0.3
    parts = [repeat_without_end(recipe, part) for part in parts] if endless else parts

    def combine(expects, epoch, shuffle):
        return model.mixed([expect(epoch, shuffle) for expect in expects], weights)

    return joined(recipe, f"fl.mix({{}}, {list(weights)})", parts, combine, endless=endless)


@join(weight=3)
def mix_to_a_length(recipe, source):
    parts = partners(recipe, source)
    stream = any(part.stream for part in parts)
    able = [part.has_rows if stream else part.size > 0 for part in parts]
    weights = tuple(weight * can for weight, can in zip(drawn_weights(recipe, parts), able, strict=True))
    if not any(weights):
        return source
    length, seed = recipe.rng.choice([1, 4, 8, 15, 24, 40]), recipe.rng.randrange(3)

    def combine(expects, epoch, shuffle):
        if stream:
            return model.stream_mixed_to(length, [expect(None, True) for expect in expects], weights, epoch)
        return model.dataset_mixed_to(length, expects, weights, seed, epoch)

    return joined(recipe, f"fl.mix({{}}, {list(weights)}, length={length}, seed={seed})", parts, combine, varies=True)
