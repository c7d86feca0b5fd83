"""A dataset whose columns are fields."""

import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, Literal, Self

import numpy as np

from feedline import arguments
from feedline.columns.block import Columns, naming
from feedline.columns.layout import Name
from feedline.columns.memory import Array
from feedline.data import blaming, dataset, scanning
from feedline.data.datasets.adapters import as_dataset
from feedline.data.datasets.table import Table
from feedline.data.datasets.view import split
from feedline.data.identity import Identity, digest, sketch, spread
from feedline.data.origins import Origins
from feedline.data.request import Request
from feedline.data.source import Traits
from feedline.errors import DataError, call_each, quoted, warn
from feedline.plan.permutation import Purpose, derive, permutation
from feedline.text.coders import ObjectCoder
from feedline.text.columns import FieldColumn
from feedline.text.counting import Candidate
from feedline.text.encoding import inserted_specials
from feedline.text.example import Example, listing, outline
from feedline.text.field import Field
from feedline.text.loading import LoadedRows, columns_of, examples_at, load, outputs_of
from feedline.text.tokens import CodedBlock, TokenMerger, TokenRows


class Dataset(dataset.Dataset):
    """Tokenized rows, held in memory. `ds[i]` is an `Example`, while `take`, `map` and the loaders get numbers.

    `TabularDataset` makes one from text. This makes one from examples, which are tokenized already.

    Args:
        examples: Dicts that have `(raw, tokens)` under each field's name.
        fields: A list or a dict of the fields.

    >>> from feedline.text import Vocab
    >>> ds = Dataset([Example(text=(None, ["a", "gem"]))], [Field("text", numericalizer=Vocab())])
    >>> ds[0].text, ds.take([0])["text"].tolist()
    ((None, ['a', 'gem']), [[2, 3]])
    """

    _columns: dict[str, FieldColumn]
    _candidate: Candidate | None  # the possible training split that these rows belong to; None if they are held out
    _row_origins: Origins | None = None  # None if the rows were given as examples

    def __init__(self, examples: Iterable[Mapping[str, Any]], fields: Any) -> None:
        self._loaded(LoadedRows(columns_of(examples, fields)))

    @classmethod
    def from_pandas(cls, df: Any, fields: Any) -> "Dataset":
        """Tokenize a DataFrame.

        Args:
            df: The DataFrame. Its index is not read.
            fields: As in `TabularDataset`.

        >>> import pandas
        >>> Dataset.from_pandas(pandas.DataFrame({"review": ["a gem"]}), {"review": Field("text")}).to_pandas()
               text
        0  [a, gem]
        """
        return Dataset.__new__(Dataset)._loaded(load(as_dataset(df.reset_index(drop=True)), fields))

    def to_pandas(self, include_raw: bool = False) -> Any:
        """A DataFrame of each field's tokens.

        Args:
            include_raw: Add each field's raw values, as "NAME_raw".

        >>> Dataset([Example(text=("A", ["a"]))], [Field("text")]).to_pandas(include_raw=True)
          text text_raw
        0  [a]        A
        """
        import pandas

        data = {}
        for name, column in self._columns.items():
            data[name] = column.tokens.values(np.arange(len(self)))
            if include_raw:
                data[f"{name}_raw"] = column.tokens.raw or [None] * len(self)
        return pandas.DataFrame(data)

    @property
    def fields(self) -> tuple[Field, ...]:
        """The fields, in the order in which examples and batches have them."""
        return tuple(column.field for column in self._columns.values())

    def field(self, name: str) -> Field:
        """The field of this name.

        >>> Dataset([], [Field("text")]).field("text").name
        'text'
        """
        if name not in self._columns:
            raise ValueError(f"there is no field {quoted(name)}. The fields are {quoted(list(self._columns), 400)}")
        return self._columns[name].field

    def finalize_fields(self, *datasets: "Dataset") -> None:
        """Fix the numbers of the fields' vocabularies, where they are not fixed yet.

        Args:
            datasets: The datasets whose tokens are counted; by default, this one.

        >>> from feedline.text import TabularDataset, Vocab
        >>> text = Field("text", numericalizer=Vocab())
        >>> train, test = (TabularDataset({"text": [row]}, [text]) for row in ("a gem", "dull"))
        >>> train.finalize_fields()
        >>> text.vocab.itos
        ['<UNK>', '<PAD>', 'a', 'gem']
        """
        for other in datasets:
            if not isinstance(other, Dataset):
                raise TypeError(f"finalize_fields takes text datasets, each as an argument, not {quoted(other)}")
        counted = [list(other._columns.values()) for other in datasets or [self]]
        _finalize(self.fields, counted, chosen=bool(datasets))

    def split(  # type: ignore[override]
        self,
        split_ratio: float | Sequence[float] = 0.7,
        stratified: bool = False,
        strata_field_name: str | None = None,
        random_state: int | None = None,
        shuffle: bool = True,
        *,
        seed: int | None = None,
        stratify: str | None = None,
    ) -> tuple["Dataset", ...]:
        """Deal the rows into disjoint parts, the same ones on every run. The first is the training split.

        Args:
            split_ratio: The first part's share of two, or the relative sizes of any number, such as `[5, 3, 2]`.
            stratified: Share out each label by the ratios.
            strata_field_name: The field with those labels; by default, the first target.
            random_state: Chooses the parts.
            shuffle: If False, the first rows go to the first part, and so on.
            seed: `fl.Dataset`'s name for `random_state`.
            stratify: A field's name, in place of `stratified` and `strata_field_name`.

        >>> from feedline.text import LabelField, TabularDataset
        >>> ds = TabularDataset({"y": list("aaaaaabbb")}, {"y": LabelField("label")})
        >>> [sorted(row.label[1] for row in part) for part in ds.split([2, 1], stratified=True)]
        [['a', 'a', 'a', 'a', 'b', 'b'], ['a', 'a', 'b']]
        """
        if seed is not None and random_state is not None:
            raise ValueError("seed and random_state are one argument: give one of the two")
        labels: dataset.Dataset = self
        if arguments.flag("stratified", stratified) or stratify is not None:
            if stratify is not None and strata_field_name not in (None, stratify):
                warn("split ignores strata_field_name, since stratify names another field. Give one of the two.")
            stratify = stratify or strata_field_name or next((f.name for f in self.fields if f._is_target), None)
            if stratify is None:
                raise ValueError("no field is a target, so a stratified split needs strata_field_name")
            labels = _strata(self._columns[self.field(stratify).name])
        elif strata_field_name is not None:
            raise ValueError("strata_field_name is used only with stratified=True")
        parts = split(labels, _ratios(split_ratio), seed or random_state or 0, stratify, shuffle)
        first, *others = (np.array(rows, np.int64) for rows in parts)
        taken = self._taken(first)
        training = _from_rows(taken, self._candidate and self._candidate.split(taken.columns, digest(first)))
        return training, *(_from_rows(self._taken(rows), None) for rows in others)

    def filtered(self, predicate: Callable[[Example], object]) -> "Dataset":
        """The rows for which `predicate(example)` is true.

        >>> from feedline.text import TabularDataset
        >>> ds = TabularDataset({"text": ["a real gem", "dull"]}, [Field("text")])
        >>> ds.filtered(lambda example: len(example.text[1]) > 1).column("text")
        [['a', 'real', 'gem']]
        """
        verdicts = self._each(arguments.function("predicate", predicate))
        return self._view(np.flatnonzero(list(map(bool, verdicts))))

    def filter(
        self,
        fn: Callable[[Example], object],
        *,
        num_workers: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
    ) -> "Dataset":
        """`filtered`, as `fl.Dataset` has it. The examples are in memory, so `num_workers` starts nothing."""
        if num_workers:
            warn("a text dataset's filter ignores num_workers, since its examples are in memory. Leave it out.")
        if not arguments.skips(on_error):
            return self.filtered(fn)

        def work(request: Request) -> Array:
            return request.indices[list(map(bool, call_each(fn, examples_at(self._columns, request.indices))))]

        errors: list[DataError] = []
        # Not `scanning.scan`, which reads `_traits` and so would finalise the vocabularies.
        blocks = np.split(np.arange(len(self)), range(scanning.BLOCK, len(self), scanning.BLOCK))
        found = (blaming.attempt(self, Request(rows), work, errors.append) for rows in blocks)
        kept = np.concatenate([np.zeros(0, np.int64), *(rows for rows in found if rows is not None)])
        return self._view(kept)._having_skipped(errors)

    def sorted(self, key: Callable[[Example], Any], reverse: bool = False) -> "Dataset":
        """The rows in order. Those with equal keys keep theirs.

        Args:
            key: Gives an example's key.
            reverse: Put the largest first.

        >>> from feedline.text import TabularDataset
        >>> ds = TabularDataset({"text": ["a real gem", "dull"]}, [Field("text")])
        >>> ds.sorted(lambda example: len(example.text[1])).column("text")
        [['dull'], ['a', 'real', 'gem']]
        """
        keys = self._each(arguments.function("key", key))
        return self._view(np.array(sorted(range(len(self)), key=keys.__getitem__, reverse=reverse), np.int64))

    def shuffled(self, seed: int = 0) -> "Dataset":
        """The rows in a random order, which `seed` chooses.

        >>> from feedline.text import TabularDataset
        >>> ds = TabularDataset({"text": ["a real gem", "dull"]}, [Field("text")])
        >>> list(ds.shuffled(seed=7)) == list(ds.shuffled(seed=7))
        True
        """
        return self._view(permutation(len(self), derive(arguments.whole("seed", seed), Purpose.ROWS)))

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())).tokens)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice | str):
            return super().__getitem__(index)  # type: ignore[index]
        if np.ndim(index):
            return self.select(index)
        return examples_at(self._columns, self._checked([operator.index(index)]))[0]

    def __iter__(self) -> Iterator[Example]:
        for start in range(0, len(self), scanning.BLOCK):
            yield from examples_at(self._columns, np.arange(start, min(start + scanning.BLOCK, len(self))))

    @property
    def columns(self) -> list[Name]:
        """The names of the fields."""
        return list(self._columns)

    def __repr__(self) -> str:
        return outline(self, {"size": len(self), "fields": listing(self.fields)})

    def _repr_html_(self) -> None:  # type: ignore[override]
        """A notebook shows the repr instead: a table of ids would finalise the vocabularies."""

    def _loaded(self, rows: LoadedRows, training: bool | None = None) -> Self:
        """Initialise with newly loaded rows. `training` says whether they are the training split, if that is known."""
        columns, self._row_origins = rows
        self._columns = {column.field.name: column for column in columns}
        self._candidate = None if training is False else Candidate(columns, bool(training)).offer()
        _count_eagerly(columns)
        for column in columns:
            column.warn_of_unused_options()
        return self

    @cached_property
    def _traits(self) -> Traits:  # type: ignore[override]
        """Also finalises the vocabularies: a loader reads this before it starts workers, which must all agree."""
        columns = self._columns.values()
        uncached = any(column.field._uncached for column in columns)
        if not uncached:
            self._fetch(Request(np.zeros(0, np.int64)))
        classes: dict[Name, list[Any]] = {f.name: f.vocab.itos for f in self.fields if f.vocab is not None}
        pads: dict[Name, Any] = {column.field.name: column.pad for column in columns if column.pad is not None}
        return Traits(functions=uncached, classes=classes, pads=pads, staged=True)

    def _fetch(self, request: Request) -> Columns:
        data: dict[Name, Any] = {}
        for name, column in self._columns.items():
            with naming(name):
                data[name] = column.fetch(request.indices)
        return Columns(data, len(request.indices))

    def _origins(self, request: Request) -> Origins:
        return super()._origins(request) if self._row_origins is None else self._row_origins.take(request.indices)

    def _redrawn(self) -> list[dataset.Dataset]:
        """None. The inherited method reads `_traits`, which would finalise the vocabularies before a split."""
        return []

    def _known_columns(self) -> list[Name]:
        return self.columns

    def _only(self, names: Collection[Name], whole: bool = False) -> "Dataset":
        kept = [column for name, column in self._columns.items() if name in names]
        return _from_rows(LoadedRows(kept, self._row_origins), None) if 0 < len(kept) == len(names) else self

    def _identity(self) -> Identity:
        rows = spread(len(self))
        sample = [sketch([name, column.tokens.values(rows)]) for name, column in self._columns.items()]
        return Identity(digest(len(self), *sample))

    def _signature(self) -> str:
        return as_dataset(self.take(np.arange(len(self))))._signature()

    def _view(self, rows: range | Array, kind: str = "select") -> "Dataset":
        chosen = np.array(rows, np.int64)
        if self._candidate is not None and len(chosen) < len(self):
            self._candidate.divided = True
        return _from_rows(self._taken(chosen), self._candidate)

    def _taken(self, rows: Array) -> LoadedRows:
        columns = [column.take(rows) for column in self._columns.values()]
        return LoadedRows(columns, self._origins(Request(rows)).compact())

    def _each(self, function: Callable[[Example], Any]) -> list[Any]:
        with blaming.pointing(self, range(len(self))):
            return call_each(function, self)


def _ratios(split_ratio: Any) -> Any:
    if not isinstance(split_ratio, Real):
        return split_ratio
    if not 0 < float(split_ratio) < 1:
        raise ValueError(f"split_ratio must lie between 0 and 1, or be a list such as [5, 3, 2], not {split_ratio}")
    return [split_ratio, round(1 - float(split_ratio), 15)]


def _strata(column: FieldColumn) -> Table:
    """A number for each row's label. The vocabulary is not used, since it must not be finalised before the split."""
    values = column.tokens.values(np.arange(len(column.tokens)))
    codes = ObjectCoder().codes([[tuple(value) if isinstance(value, list) else value for value in values]])
    return Table(Columns({column.field.name: codes}, len(codes)))


def _finalize(fields: Iterable[Field], datasets: Sequence[Sequence[FieldColumn]], chosen: bool) -> None:
    """`chosen` says that the user named the datasets, and so gets a warning if they are not what is counted."""
    vocabs = {field.name: field.vocab for field in fields if field.vocab is not None}
    all_fixed = all(vocab._finalized for vocab in vocabs.values())
    for name, vocab in vocabs.items():
        described = f"the vocabulary of the field {quoted(name)}"
        if not vocab._finalized:
            if not any(column.field.vocab is vocab for columns in datasets for column in columns):
                raise ValueError(f"none of these datasets uses {described}")
            if chosen and vocab._eager:
                problem = "is eager, so it counts every dataset that was loaded with it, whichever are named here"
                warn(f"{described} {problem}. Remove eager=True, or call finalize_fields() without datasets.")
            vocab._finalize_from(datasets)
        elif chosen and (vocab._by_use or all_fixed):  # a pretrained vocabulary beside a new one is no mistake
            when = "at its first use" if vocab._by_use else "already"
            warn(f"{described} was finalised {when}, so these datasets are not counted. Call finalize_fields earlier.")


def _count_eagerly(columns: Sequence[FieldColumn]) -> None:
    for vocab in {id(column.field.vocab): column.field.vocab for column in columns}.values():
        if vocab is not None and vocab._eager and not vocab._finalized:
            vocab._count(columns)


def _from_rows(rows: LoadedRows, candidate: Candidate | None) -> Dataset:
    made = Dataset.__new__(Dataset)
    made._columns = {column.field.name: column for column in rows.columns}
    made._row_origins, made._candidate = rows.origins, candidate
    return made


def concat(
    datasets: Iterable[Dataset], field_overrides: Mapping[str, Field] | Iterable[Field] | None = None
) -> Dataset:
    """The rows of several text datasets, one after another, with the fields whose names they all have.

    Args:
        datasets: The datasets. Their vocabularies must be equal, except in the fields that are overridden.
        field_overrides: `{name: field}`, or a list of fields. Each counts and numbers the tokens of all the datasets,
            as they are: its own tokenizer and hooks do not run.

    >>> from feedline.text import TabularDataset, Vocab
    >>> parts = [TabularDataset({"text": [text]}, [Field("text", numericalizer=Vocab())]) for text in ("a b", "b c")]
    >>> concat(parts, [Field("text", numericalizer=Vocab())]).column("text").tolist()
    [[3, 2], [2, 4]]
    """
    parts = [datasets] if isinstance(datasets, Dataset) else list(datasets)
    if not parts or not all(isinstance(part, Dataset) for part in parts):
        raise TypeError("concat takes a list of one or more text datasets. For other datasets, use fl.concat")
    names = [name for name in parts[0]._columns if all(name in part._columns for part in parts)]
    if not names:
        raise ValueError(f"no field is in all of the datasets: they have {quoted([p.columns for p in parts], 400)}")
    overrides = _overrides(field_overrides, names)
    for name in names:
        if name not in overrides:
            _require_equal(name, [part._columns[name] for part in parts])
        else:
            _warn_of_unused_hooks(overrides[name], [part.field(name) for part in parts])
    fields = outputs_of([overrides.get(name, parts[0].field(name)) for name in names])
    columns = [
        FieldColumn.of(field, _joined([part._columns[name].tokens for part in parts]))
        for name, field in zip(names, fields, strict=True)
    ]
    _count_eagerly([column for name, column in zip(names, columns, strict=True) if name in overrides])
    sources = [part._candidate for part in parts if part._candidate is not None]
    ancestors = tuple(ancestor for source in sources for ancestor in (*source.ancestors, source))
    candidate = Candidate(columns, any(source.known for source in sources), ancestors)
    origins = [part._origins(Request(np.arange(len(part)))).within([number]) for number, part in enumerate(parts)]
    return _from_rows(
        LoadedRows(columns, Origins.joined(origins).compact()), candidate.offer(whole=len(sources) == len(parts))
    )


def _overrides(given: Any, names: list[str]) -> dict[str, Field]:
    fields = list(given.values() if isinstance(given, Mapping) else given or ())
    if not all(isinstance(field, Field) for field in fields):
        raise TypeError(f"field_overrides must be a dict or a list of Fields, not {quoted(given)}")
    overrides = dict(given) if isinstance(given, Mapping) else {field.name: field for field in fields}
    for name in overrides:
        if name not in names:
            raise ValueError(f"field_overrides names {quoted(name)}, but the datasets share only {quoted(names, 400)}")
    return overrides


def _warn_of_unused_hooks(override: Field, originals: Sequence[Field]) -> None:
    reason = "concat takes the tokens as they are. Load the datasets with this field instead"
    override._warn_unless_tokenized_by(originals, reason)
    if override._post and any(override._post != field._post for field in originals):
        override._ignores("its posttokenize_hooks", reason)
    if override._keep_raw and not all(field._keep_raw for field in originals):
        override._ignores("keep_raw", reason)
    if any(not set(inserted_specials(override)) <= set(inserted_specials(field)) for field in originals):
        override._ignores("that its vocabulary adds special tokens to each row", reason)


def _require_equal(name: str, columns: Sequence[FieldColumn]) -> None:
    first = columns[0].field.vocab
    for number, column in enumerate(columns):
        own = column.field.vocab
        if own == first:
            continue
        detail = "only one has a vocabulary"
        if own is not None and first is not None:
            detail = f"they have {len(first):,} and {len(own):,} entries"
            lexicon = column.tokens.lexicon
            here, there = own._numbers(lexicon), first._numbers(lexicon)
            if found := column.tokens.first_with(np.arange(len(column.tokens)), here != there):
                row, code = found
                numbers = ["no number" if table[code] < 0 else table[code] for table in (here, there)]
                detail = (
                    f"in row {row} of dataset {number}, {quoted(lexicon.tokens[code])} is {numbers[0]}, but in "
                    f"dataset 0 it would be {numbers[1]}"
                )
        raise ValueError(
            f"datasets 0 and {number} number the field {quoted(name)} differently: {detail}. Load them with one "
            f"vocabulary, or give a new one with field_overrides={{{quoted(name)}: Field(...)}}"
        )


def _joined(parts: Sequence[TokenRows]) -> TokenRows:
    merger = TokenMerger()
    for part in parts:
        merger.add(CodedBlock(object(), part.lexicon.tokens, part.codes, part.single, part.raw))
    return merger.finish()
