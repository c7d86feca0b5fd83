"""A dataset whose columns are fields."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from feedline import arguments
from feedline.columns.memory import Array
from feedline.data import blaming
from feedline.data.datasets.adapters import as_dataset
from feedline.data.datasets.view import split
from feedline.data.identity import digest
from feedline.data.request import Request
from feedline.errors import DataError, call_each, quoted, warn
from feedline.plan.permutation import Purpose, derive, permutation
from feedline.text.counting import Candidate, finalize
from feedline.text.example import Batch, Example
from feedline.text.field import Field
from feedline.text.loading import LoadedRows, by_column, examples_at, load, load_examples
from feedline.text.settings import setting
from feedline.text.splitting import keys_of, ratios_of
from feedline.text.table import TokenTable


class Dataset(TokenTable):
    """Tokenized rows, held in memory. `ds[i]` is an `Example`, while `take`, `map` and the loaders get numbers.

    `TabularDataset` makes one from text. This makes one from examples, which are tokenized already, as
    `ExampleFactory` makes them. `ds.NAME` iterates over the `(raw, tokens)` of one field.

    Args:
        examples: Dicts that have `(raw, tokens)` under each field's name.
        fields: A list or a dict of the fields.
        sort_key: Kept as `sort_key`, also by the dataset's parts, for you to give to an iterator.

    >>> from feedline.text import Vocab
    >>> ds = Dataset([Example(text=(None, ["a", "gem"]))], [Field("text", numericalizer=Vocab())])
    >>> ds[0].text, ds.take([0])["text"].tolist()
    ((None, ['a', 'gem']), [[2, 3]])
    """

    sort_key: Any = None

    def __init__(self, examples: Iterable[Mapping[str, Any]], fields: Any, sort_key: Any = None) -> None:
        self._loaded(load_examples(examples, fields))
        self.sort_key = sort_key

    @staticmethod
    def from_dataset(dataset: "Dataset") -> "Dataset":
        """A plain `Dataset` with the rows and fields of another. Changing one in place leaves the other as it is.

        >>> len(Dataset.from_dataset(Dataset([Example(text=(None, ["a"]))], [Field("text")])))
        1
        """
        return text_dataset("from_dataset", dataset)[:]  # type: ignore[no-any-return]

    @classmethod
    def from_pandas(cls, df: Any, fields: Any, index_field: Any = None) -> "Dataset":
        """Tokenize a DataFrame.

        Args:
            df: The DataFrame.
            fields: As in `TabularDataset`.
            index_field: A field that reads the index, and comes first.

        >>> import pandas
        >>> Dataset.from_pandas(pandas.DataFrame({"review": ["a gem"]}), {"review": Field("text")}).to_pandas()
               text
        0  [a, gem]
        """
        frame = df.reset_index(drop=True)
        if index_field is not None:
            name, readers = "index", by_column(fields, lambda: as_dataset(frame).columns)
            while name in frame.columns or name in readers:
                name += "_"
            fields = {name: index_field, **readers}
            frame = frame.assign(**{name: df.index.to_flat_index()})
        return Dataset.__new__(Dataset)._loaded(load(as_dataset(frame), fields))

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

    def as_dict(self, include_raw: bool = False) -> dict[str, list[Any]]:
        """Each field's tokens, for all rows.

        Args:
            include_raw: Give `(raw, tokens)` for each row.

        >>> Dataset([Example(text=("A", ["a"]))], [Field("text")]).as_dict()
        {'text': [['a']]}
        """
        rows, with_raw = np.arange(len(self)), arguments.flag("include_raw", include_raw)
        return {
            name: list(column.pairs(rows)) if with_raw else column.tokens.values(rows)
            for name, column in self._columns.items()
        }

    def batch(self, add_padding: bool = False) -> Batch:
        """All rows in their order, as one batch of an iterator. Every rank gets all of them.

        Args:
            add_padding: Give matrices, and not lists of rows.

        >>> Dataset([Example(n=(None, [4, 2]))], [Field("n")]).batch(add_padding=True).n
        array([[4, 2]])
        """
        from feedline.text.iterator import SingleBatchIterator

        batches = list(SingleBatchIterator(self, False, add_padding, shard=(0, 1)))
        return batches[0] if batches else Batch({name: [] for name in self._columns})

    def get(self, i: Any, deep_copy: bool = False) -> Any:
        """`ds[i]`: an example for an index, and a dataset for a slice or several indices.

        Args:
            i: The rows.
            deep_copy: Copy the fields and their vocabularies too.

        >>> Dataset([Example(text=(None, ["a"]))], [Field("text")]).get(0).text
        (None, ['a'])
        """
        found = self[list(i) if isinstance(i, Iterator) else i]
        return copy.deepcopy(found) if arguments.flag("deep_copy", deep_copy) else found

    @setting
    def examples(self) -> list[Example]:
        """A new list of all examples. Changing it does not change the dataset."""
        return list(self)

    @setting
    def field_dict(self) -> dict[str, Field]:
        """The fields, by name."""
        return {name: column.field._given for name, column in self._columns.items()}

    @property
    def fields(self) -> tuple[Field, ...]:
        """The fields, in the order in which examples and batches have them."""
        return tuple(column.field._given for column in self._columns.values())

    def field(self, name: str) -> Field:
        """The field of this name.

        >>> Dataset([], [Field("text")]).field("text").name
        'text'
        """
        if name not in self._columns:
            raise ValueError(f"there is no field {quoted(name)}. The fields are {quoted(list(self._columns), 400)}")
        field: Field = self._columns[name].field._given
        return field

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
        counted = datasets or [self]
        finalize(self._fields, [list(other._columns.values()) for other in counted], chosen=bool(datasets))
        for field in self._fields:
            field._after_counting(tokens for other in counted for _, tokens in other._pairs(field.name))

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
        group: str | None = None,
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
            group: A field's name. Rows that have the same value in it stay in one part.

        >>> from feedline.text import LabelField, TabularDataset
        >>> ds = TabularDataset({"y": list("aaaaaabbb")}, {"y": LabelField("label")})
        >>> [sorted(row.label[1] for row in part) for part in ds.split([2, 1], stratified=True)]
        [['a', 'a', 'a', 'a', 'b', 'b'], ['a', 'a', 'b']]
        """
        if seed is not None and random_state is not None:
            raise ValueError("seed and random_state are one argument: give one of the two")
        if arguments.flag("stratified", stratified) or stratify is not None:
            if stratify is not None and strata_field_name not in (None, stratify):
                warn("split ignores strata_field_name, since stratify names another field. Give one of the two.")
            stratify = stratify or strata_field_name or next((f.name for f in self._fields if f._is_target), None)
            if stratify is None:
                raise ValueError("no field is a target, so a stratified split needs strata_field_name")
        elif strata_field_name is not None:
            raise ValueError("strata_field_name is used only with stratified=True")
        keys = keys_of(
            len(self), [self._columns[self.field(name).name] for name in (stratify, group) if name is not None]
        )
        parts = split(keys, ratios_of(split_ratio), seed or random_state or 0, stratify, shuffle, group)
        first, *others = (np.array(rows, np.int64) for rows in parts)
        taken = self._taken(first)
        training = self._part(taken, self._candidate and self._candidate.split(taken.columns, digest(first)))
        return training, *(self._part(self._taken(rows), None) for rows in others)

    def filtered(self, predicate: Callable[[Example], object]) -> "Dataset":
        """The rows for which `predicate(example)` is true.

        >>> from feedline.text import TabularDataset
        >>> ds = TabularDataset({"text": ["a real gem", "dull"]}, [Field("text")])
        >>> ds.filtered(lambda example: len(example.text[1]) > 1).column("text")
        [['a', 'real', 'gem']]
        """
        return self._view(self._accepted(arguments.function("predicate", predicate), None))

    def filter(
        self,
        fn: Callable[[Example], object] | None = None,
        inplace: bool = False,
        *,
        predicate: Callable[[Example], object] | None = None,
        num_workers: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
    ) -> Any:
        """`filtered`, with more options.

        Args:
            fn: Says whether to keep an example.
            inplace: Change this dataset, and return None. Its iterators begin a new pass. It is refused once an
                `fl.DataLoader` or a transform reads the dataset.
            predicate: Podium's name for `fn`.
            num_workers: Starts nothing, since the examples are in memory.
            on_error: As in `fl.Dataset.filter`.

        >>> ds = Dataset([Example(n=(None, 1)), Example(n=(None, 2))], [Field("n")])
        >>> ds.filter(lambda example: example.n[1] > 1, inplace=True)
        >>> list(ds.n)
        [(None, 2)]
        """
        if (fn is None) == (predicate is None):
            raise TypeError("filter takes one function, as fn or as predicate")
        keeps = arguments.function("fn", predicate if fn is None else fn)
        if arguments.flag("inplace", inplace):
            self._require_unshared("ds = ds.filtered(predicate)")
        if num_workers:
            warn("a text dataset's filter ignores num_workers, since its examples are in memory. Leave it out.")
        errors: list[DataError] = []
        kept = self._accepted(keeps, errors.append if arguments.skips(on_error) else None)
        result = self._keep_only(kept) if inplace else self._view(kept)
        result._having_skipped(errors and [*result._left_out, *errors])
        return None if inplace else result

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
        return self._view(self._order(arguments.whole("seed", seed)))

    def shuffle_examples(self, random_state: int | None = None) -> None:
        """`shuffled`, in place, as `filter` has it. Each call moves the rows on from the order that they have.

        Args:
            random_state: Chooses how they move; by default 0.

        >>> ds = Dataset([Example(n=(None, n)) for n in range(9)], [Field("n")])
        >>> other = ds.shuffled(7)
        >>> ds.shuffle_examples(7)
        >>> ds.examples == other.examples
        True
        """
        self._require_unshared("ds = ds.shuffled(seed)")
        self._keep_only(self._order(arguments.whole_or_none("random_state", random_state) or 0))

    def _order(self, seed: int) -> Array:
        return permutation(len(self), derive(seed, Purpose.ROWS))

    def _accepted(self, predicate: Callable[[Example], object], skip: blaming.Skip | None) -> Array:
        def work(request: Request) -> Array:
            return request.indices[list(map(bool, call_each(predicate, examples_at(self._columns, request.indices))))]

        # Not `scanning.scan`, which reads `_traits` and so would finalise the vocabularies.
        found = (blaming.attempt(self, Request(rows), work, skip) for rows in self._blocks())
        return np.concatenate([np.zeros(0, np.int64), *(rows for rows in found if rows is not None)])

    @staticmethod
    def _of(rows: LoadedRows, candidate: Candidate | None) -> "Dataset":
        return Dataset.__new__(Dataset)._hold(rows, candidate)

    def _part(self, rows: LoadedRows, candidate: Candidate | None) -> "Dataset":
        part = self._of(rows, candidate)
        part.sort_key = self.sort_key
        return part


def text_dataset(user: str, given: Any) -> Dataset:
    if not isinstance(given, Dataset):
        raise TypeError(f"{user} takes a text dataset, such as a TabularDataset, not {quoted(type(given))}")
    return given
