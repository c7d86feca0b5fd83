"""Fields whose values are labels."""

from typing import Any

import numpy as np

from feedline import arguments
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans, holder
from feedline.errors import DataError, blame, quoted
from feedline.text.field import Field, Numericalizer
from feedline.text.hooks import GivenHooks
from feedline.text.tokenizing import Pair
from feedline.text.vocab import Vocab


class LabelField(Field):
    """A field with one label a row, which is not tokenized.

    Args:
        name: What examples and batches call it.
        numericalizer: A function such as `int`, or a `Vocab` without specials. By default it is a new one, so the
            commonest label is 0.
        allow_missing_data: As in `Field`. An empty string is missing too.
        disable_batch_matrix: Have an iterator give a list with an array for each row.
        disable_numericalize_caching: As in `Field`.
        is_target: As in `Field`.
        missing_data_token: As in `Field`.
        pretokenize_hooks: Functions `label -> label`, run in turn.

    >>> from feedline.text import TabularDataset
    >>> TabularDataset({"y": ["b", "a", "a"]}, {"y": LabelField("label")}).column("label")
    array([1, 0, 0])
    """

    def __init__(
        self,
        name: str,
        numericalizer: Numericalizer = None,
        allow_missing_data: bool = False,
        disable_batch_matrix: bool = False,
        disable_numericalize_caching: bool = False,
        is_target: bool = True,
        missing_data_token: float = -1,
        pretokenize_hooks: GivenHooks = None,
    ) -> None:
        super().__init__(
            name,
            tokenizer=None,
            numericalizer=_for_labels(numericalizer),
            is_target=is_target,
            allow_missing_data=allow_missing_data,
            disable_batch_matrix=disable_batch_matrix,
            disable_numericalize_caching=disable_numericalize_caching,
            missing_data_token=missing_data_token,
            pretokenize_hooks=pretokenize_hooks,
        )

    def _finished(self, raw: Any, tokens: Any, specials: bool) -> Pair:
        raw, label = super()._finished(raw, tokens, specials)
        if isinstance(label, list):
            problem = f"the field {quoted(self.name)} takes one label a row, but found {quoted(label)}."
            raise DataError(f"{problem} For several, use a MultilabelField.")
        return raw, label


class MultilabelField(Field):
    """A field with any number of labels a row, which a batch holds as a row of 0s and 1s.

    Args:
        name: What examples and batches call it.
        tokenizer: As in `Field`. By default each value is a list of labels already.
        numericalizer: As in `LabelField`.
        num_of_classes: The width of a batch's rows; by default, the size of the vocabulary.
        is_target: As in `Field`.
        include_lengths: Have an iterator give each row's length too, which is the number of classes.
        allow_missing_data: As in `Field`.
        disable_batch_matrix: As in `LabelField`.
        disable_numericalize_caching: As in `Field`.
        missing_data_token: The number that fills a missing row.
        pretokenize_hooks: As in `Field`.
        posttokenize_hooks: As in `Field`.

    >>> from feedline.text import TabularDataset
    >>> TabularDataset({"tags": ["a,b", "b"]}, {"tags": MultilabelField("tags", "split-,")}).column("tags").tolist()
    [[1, 1], [1, 0]]
    """

    def __init__(
        self,
        name: str,
        tokenizer: Any = None,
        numericalizer: Numericalizer = None,
        num_of_classes: int | None = None,
        is_target: bool = True,
        include_lengths: bool = False,
        allow_missing_data: bool = False,
        disable_batch_matrix: bool = False,
        disable_numericalize_caching: bool = False,
        missing_data_token: float = -1,
        pretokenize_hooks: GivenHooks = None,
        posttokenize_hooks: GivenHooks = None,
    ) -> None:
        super().__init__(
            name,
            tokenizer,
            numericalizer=_for_labels(numericalizer),
            is_target=is_target,
            allow_missing_data=allow_missing_data,
            disable_batch_matrix=disable_batch_matrix,
            disable_numericalize_caching=disable_numericalize_caching,
            missing_data_token=missing_data_token,
            pretokenize_hooks=pretokenize_hooks,
            posttokenize_hooks=posttokenize_hooks,
            include_lengths=include_lengths,
        )
        self._classes = arguments.whole_or_none("num_of_classes", num_of_classes, least=1)
        if self._classes is None and self._vocab is None:
            raise ValueError("a MultilabelField whose numericalizer is a function needs num_of_classes")

    def finalize(self) -> None:
        """As in `Field`. A vocabulary with more labels than `num_of_classes` is an error.

        >>> MultilabelField("tags", num_of_classes=2).finalize()
        """
        super().finalize()
        if self._vocab is not None and len(self._vocab) > self._width:
            raise ValueError(
                f"the field {quoted(self.name)} has {self._width} classes, but its vocabulary has {len(self._vocab)} "
                "labels. Raise num_of_classes"
            )

    def numericalize(self, data: Pair) -> Any:
        """A row of 0s and 1s for one `(raw, labels)`, or None if it is missing.

        >>> MultilabelField("tags", numericalizer=int, num_of_classes=3).numericalize((None, ["2", "0"]))
        array([1, 0, 1])
        """
        if (labels := super().numericalize(data)) is None:
            return None
        return self._multi_hot(Spans.packed(labels, np.array([len(labels)])), np.zeros(1, bool))[0]

    @property
    def _width(self) -> int:
        return self._classes or len(self._vocab or ())

    def _multi_hot(self, spans: Spans, absent: Array) -> Array:
        """`spans` has the numbers of each row's labels. The `absent` rows are missing."""
        classes, labels = self._width, spans.values
        real = np.repeat(~absent, spans.lengths)
        wrong = real & ((labels < 0) | (labels >= classes) | (labels % 1 != 0))
        if wrong.any():
            problem = (
                f"the field {quoted(self.name)} has {classes} classes, but a label here has the number "
                f"{labels[wrong][0]}. Raise num_of_classes, or leave the row out."
            )
            raise blame(DataError(problem), holder(spans.lengths, int(wrong.argmax())))
        matrix = np.zeros((len(absent), classes), np.result_type(np.int64, self._missing_token))
        matrix[np.repeat(np.arange(len(absent)), spans.lengths)[real], labels[real].astype(np.int64)] = 1
        matrix[absent] = self._missing_token
        return matrix


def _for_labels(numericalizer: Numericalizer) -> Numericalizer:
    if isinstance(numericalizer, Vocab) and numericalizer._specials:
        raise ValueError("labels have no special tokens. Give the field Vocab(specials=()), or no numericalizer")
    return Vocab(specials=()) if numericalizer is None else numericalizer
