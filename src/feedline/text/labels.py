"""Fields for what a model predicts: one label a row, or several."""

from typing import Any

from feedline import arguments
from feedline.text.field import Field, GivenHooks, Numericalizer
from feedline.text.vocab import Vocab


class LabelField(Field):
    """A field with one label a row, which is not tokenized.

    Args:
        name: What examples and batches call it.
        numericalizer: A function such as `int`, or a `Vocab` without specials. By default it is a new one, so the
            commonest label is 0.
        is_target: As in `Field`.
        allow_missing_data: As in `Field`. An empty string is missing too.
        disable_numericalize_caching: As in `Field`.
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
        *,
        is_target: bool = True,
        allow_missing_data: bool = False,
        disable_numericalize_caching: bool = False,
        missing_data_token: float = -1,
        pretokenize_hooks: GivenHooks = None,
    ) -> None:
        super().__init__(
            name,
            tokenizer=None,
            numericalizer=_for_labels(numericalizer),
            is_target=is_target,
            allow_missing_data=allow_missing_data,
            disable_numericalize_caching=disable_numericalize_caching,
            missing_data_token=missing_data_token,
            pretokenize_hooks=pretokenize_hooks,
        )


class MultilabelField(Field):
    """A field with any number of labels a row, which a batch holds as a row of 0s and 1s.

    Args:
        name: What examples and batches call it.
        tokenizer: As in `Field`. By default each value is a list of labels already.
        numericalizer: As in `LabelField`.
        num_of_classes: The width of a batch's rows; by default, the size of the vocabulary.
        is_target: As in `Field`.
        allow_missing_data: As in `Field`.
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
        *,
        is_target: bool = True,
        allow_missing_data: bool = False,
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
            disable_numericalize_caching=disable_numericalize_caching,
            missing_data_token=missing_data_token,
            pretokenize_hooks=pretokenize_hooks,
            posttokenize_hooks=posttokenize_hooks,
        )
        self._classes = arguments.whole_or_none("num_of_classes", num_of_classes, least=1)
        if self._classes is None and self._vocab is None:
            raise ValueError("a MultilabelField whose numericalizer is a function needs num_of_classes")


def _for_labels(numericalizer: Numericalizer) -> Numericalizer:
    if isinstance(numericalizer, Vocab) and numericalizer._specials:
        raise ValueError("labels have no special tokens. Give the field Vocab(specials=()), or no numericalizer")
    return Vocab(specials=()) if numericalizer is None else numericalizer
