"""Fields: how a column becomes tokens, and the tokens numbers."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feedline import arguments
from feedline.columns.memory import Array
from feedline.errors import DataError, quoted, warn
from feedline.text.example import outline
from feedline.text.hooks import GivenHooks, Hook, Hooks, as_tokens, checked_hook
from feedline.text.settings import setting
from feedline.text.specials import PAD, Special
from feedline.text.tokenizing import MissingValueError, Pair, Tokenizing, is_users_own, missing
from feedline.text.tokens import Lexicon
from feedline.text.vocab import Vocab, unknown

Numericalizer = Vocab | Callable[[Any], Any] | None


class Field(Tokenizing):
    """Turns a column into tokens as a dataset is loaded, and the tokens into numbers for each batch.

    Args:
        name: What examples and batches call it.
        tokenizer: "split", "split-SEPARATOR", "spacy", "spacy-MODEL", "toktok", "moses", a function, a spaCy
            pipeline, a Hugging Face tokenizer, or None to take the values as they are.
        keep_raw: Keep the text too, as the hooks leave it.
        numericalizer: A `Vocab`, or a function from a token to a number. Without one, batches hold the tokens.
        is_target: Marks the field that a stratified split uses by default.
        include_lengths: Give each row's length with the padded batch.
        fixed_length: Pad or cut every row to this length.
        allow_missing_data: Accept missing values. Otherwise one is an error.
        disable_batch_matrix: Leave the rows of a batch unpadded.
        disable_numericalize_caching: Call the numericalizer anew for each batch, as a random one needs.
        padding_token: The number to pad with, where the field has no vocabulary with `PAD`.
        missing_data_token: The number that stands for a missing value.
        pretokenize_hooks: Functions `raw -> raw`, run in turn before the tokenizer.
        posttokenize_hooks: Functions `(raw, tokens) -> (raw, tokens)`, run in turn after it.

    >>> from feedline.text import TabularDataset
    >>> text = Field("text", numericalizer=Vocab(), pretokenize_hooks=[str.lower])
    >>> TabularDataset([{"review": "A gem"}], {"review": text})[0].text
    (None, ['a', 'gem'])
    """

    _counts_itself = False  # its eager vocabulary counts row by row, so a dataset of its examples must not count too

    def __init__(
        self,
        name: str,
        tokenizer: Any = "split",
        keep_raw: bool = False,
        numericalizer: Numericalizer = None,
        is_target: bool = False,
        include_lengths: bool = False,
        fixed_length: int | None = None,
        allow_missing_data: bool = False,
        disable_batch_matrix: bool = False,
        disable_numericalize_caching: bool = False,
        padding_token: float | None = None,
        missing_data_token: float = -1,
        pretokenize_hooks: GivenHooks = None,
        posttokenize_hooks: GivenHooks = None,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a field's name must be a string, not {quoted(name)}")
        if isinstance(numericalizer, type) and issubclass(numericalizer, Vocab):
            raise TypeError("numericalizer takes a vocabulary, not its class: write Vocab()")
        for argument, number in ("padding_token", padding_token or 0), ("missing_data_token", missing_data_token):
            if not isinstance(number, Real):
                raise TypeError(f"{argument} must be a number, such as a token's id, not {quoted(number)}")
        super().__init__(tokenizer, pretokenize_hooks)
        self._name = name
        self._vocab = numericalizer if isinstance(numericalizer, Vocab) else None
        self._function = None
        if numericalizer is not None and self._vocab is None:
            self._function = arguments.function("numericalizer, unless it is a Vocab,", numericalizer)
        self._numbered: dict[Any, Any] = {}  # the function's result for each token so far
        self._keep_raw = arguments.flag("keep_raw", keep_raw)
        self._is_target = arguments.flag("is_target", is_target)
        self._include_lengths = arguments.flag("include_lengths", include_lengths)
        self._fixed_length = arguments.whole_or_none("fixed_length", fixed_length, least=1)
        self._allow_missing = arguments.flag("allow_missing_data", allow_missing_data)
        self._unpadded = arguments.flag("disable_batch_matrix", disable_batch_matrix)
        self._uncached = arguments.flag("disable_numericalize_caching", disable_numericalize_caching)
        self._padding_token, self._missing_token = padding_token, missing_data_token
        self._post = Hooks.of("posttokenize_hooks", posttokenize_hooks, after=True)
        self._warn_of_unused_options()

    @property
    def name(self) -> str:
        """What examples and batches call it."""
        return self._name

    @property
    def vocab(self) -> Vocab | None:
        """The numericalizer, if it is a vocabulary."""
        return self._vocab

    @setting
    def use_vocab(self) -> bool:
        """Whether it has a vocabulary."""
        return self._vocab is not None

    @setting
    def eager(self) -> bool:
        """Whether it has a vocabulary that counts all that is loaded."""
        return self._vocab is not None and self._vocab._eager

    @setting
    def is_finalized(self) -> bool:
        """Whether its vocabulary's numbers are fixed. True if it has none."""
        return self._vocab is None or self._vocab._finalized

    @setting
    def is_target(self) -> bool:
        """As it was given."""
        return self._is_target

    @setting
    def include_lengths(self) -> bool:
        """As it was given."""
        return self._include_lengths

    @setting
    def disable_numericalize_caching(self) -> bool:
        """As it was given."""
        return self._uncached

    def add_posttokenize_hook(self, hook: Hook) -> None:
        """Run `hook(raw, tokens) -> (raw, tokens)` after the others, on datasets that are loaded from now on.

        >>> Field("text").add_posttokenize_hook(lambda raw, tokens: (raw, tokens[:100]))
        """
        self._post.append(checked_hook("hook", hook, after=True))

    def remove_posttokenize_hooks(self) -> None:
        """Forget all hooks that run after the tokenizer.

        >>> Field("text", posttokenize_hooks=[lambda raw, tokens: (raw, tokens[1:])]).remove_posttokenize_hooks()
        """
        self._post.clear()

    def get_output_fields(self) -> tuple["Field", ...]:
        """The field itself, alone.

        >>> len(Field("text").get_output_fields())
        1
        """
        return (self,)

    def update_vocab(self, tokenized: Any) -> None:
        """Count one row's tokens in the vocabulary, if there is one.

        >>> field = Field("text", numericalizer=Vocab())
        >>> field.update_vocab(["a", "a"])
        >>> field.vocab.get_freqs()
        Counter({'a': 2})
        """
        if self._vocab is not None:
            self._counts_itself = True
            self._vocab += _listed(tokenized)

    def finalize(self) -> None:
        """Fix the vocabulary's numbers, if there is one. `finalize_fields` calls a subclass's own, after counting.

        >>> field = Field("text", numericalizer=Vocab())
        >>> field.finalize()
        >>> field.is_finalized
        True
        """
        if self._vocab is not None:
            self._vocab.finalize()

    def numericalize(self, data: Pair) -> Any:
        """The numbers of one `(raw, tokens)`, unpadded: None if it is missing, and the tokens with no numericalizer.

        A subclass may override it, to give a number or an array of them, or with `disable_batch_matrix` anything. It
        is then called once for each row, or with `disable_numericalize_caching` whenever the row is read.

        >>> Field("digits", numericalizer=int).numericalize((None, ["4", "2"]))
        array([4, 2])
        """
        _, tokens = data
        if tokens is None:
            self.get_default_value()
        if tokens is None or (self._vocab is None and self._function is None):
            return tokens
        numbers = self._numbers(_listed(tokens))
        return np.array(numbers) if numbers else np.zeros(0, np.int64)

    def get_default_value(self) -> float:
        """The number that stands for a missing value. It needs `allow_missing_data=True`.

        >>> Field("text", allow_missing_data=True).get_default_value()
        -1
        """
        if not self._allow_missing:
            raise MissingValueError(missing(self))
        return self._missing_token

    def pad_to_length(
        self,
        array: ArrayLike | None,
        length: int,
        custom_pad_symbol: float | None = None,
        pad_left: bool = False,
        truncate_left: bool = False,
    ) -> Array:
        """One row's numbers, padded or cut to a length.

        Args:
            array: What `numericalize` gave. A missing row is filled with `missing_data_token`.
            length: The length.
            custom_pad_symbol: The number to pad with, in place of the field's own.
            pad_left: Pad before the row.
            truncate_left: Cut off its beginning, and not its end.

        >>> Field("text", numericalizer=Vocab()).pad_to_length([5, 3], 4, pad_left=True)
        array([1, 1, 5, 3])
        """
        length = arguments.whole("length", length)
        if array is None:
            return np.full(length, self.get_default_value())
        row = np.atleast_1d(array)
        if (lack := length - len(row)) <= 0:
            return row[-lack:] if truncate_left else row[:length]
        value = self._padding_id if custom_pad_symbol is None else custom_pad_symbol
        if value is None:
            raise ValueError(f"the field {quoted(self._name)} has no padding id. Give custom_pad_symbol")
        padding = np.full((lack, *row.shape[1:]), value, np.result_type(row, value) if row.size else None)
        return np.concatenate([padding, row] if pad_left else [row, padding]) if row.size else padding

    def __repr__(self) -> str:
        shown = {"name": repr(self._name), "keep_raw": self._keep_raw, "is_target": self._is_target}
        return outline(self, shown if self._vocab is None else {**shown, "vocab": self._vocab})

    @property
    def _given(self) -> Any:
        """The object that the user gave as this field."""
        return self

    @property
    def _padding_id(self) -> float | None:
        vocab = self._vocab
        return vocab.get_padding_index() if vocab and PAD() in vocab._specials else self._padding_token

    @property
    def _inserted_specials(self) -> list[Special]:
        specials = () if self._vocab is None else self._vocab._specials
        return [special for special in specials if type(special).apply is not Special.apply]

    def _finished(self, raw: Any, tokens: Any, specials: bool) -> Pair:
        """After the post-tokenize hooks, and with `specials` after those too."""
        for hook in self._post:
            result = hook(raw, tokens)
            if not isinstance(result, tuple) or len(result) != 2:
                raise TypeError(f"a post-tokenize hook must return (raw, tokens), not {quoted(result)}")
            raw, tokens = result
        tokens = as_tokens(tokens)
        for special in self._inserted_specials if specials and tokens is not None else ():
            tokens = as_tokens(special.apply(tokens if isinstance(tokens, list) else [tokens]))
        return raw, tokens

    def _after_counting(self, rows: Iterable[Any]) -> None:
        """The end of `finalize_fields`. `rows` yields the tokens that were counted."""
        if self._overrides("finalize"):
            self.finalize()

    def _numbers(self, tokens: Sequence[Any]) -> list[Any]:
        if self._vocab is not None and None not in tokens:  # a Vocab's subclass may override numericalize, as to mask
            return list(self._vocab.numericalize(tokens))
        return list(map(self._number, tokens))

    def _number(self, token: Any) -> Any:
        """Call the numericalizer on one token, with no caching."""
        if token is None:
            if not self._allow_missing:
                raise DataError(missing(self))
            return self._missing_token
        if self.vocab is not None:
            if (known := self.vocab._numbers(Lexicon([token]))[0]) < 0:
                raise DataError(f"in the field {quoted(self.name)}, {unknown(token)}")
            return known
        try:
            number = token if self._function is None else self._function(token)
        except Exception as error:
            error.add_note(f"Raised by the numericalizer of the field {quoted(self.name)}, on {quoted(token)}.")
            raise
        if type(number) is not int and np.asarray(number).dtype.kind not in "biuf":
            raise DataError(
                f"the numericalizer of the field {quoted(self.name)} must give a number, but gave {quoted(number)} "
                f"for {quoted(token)}."
            )
        return number

    def _ignores(self, argument: str, reason: str) -> None:
        warn(f"the field {quoted(self._name)} ignores {argument}, since {reason}.")

    def _warn_of_unused_options(self) -> None:
        vocab, padding = self._vocab, self._padding_token
        if self._unpadded:
            for name, value in ("fixed_length", self._fixed_length), ("padding_token", padding):
                if value is not None:
                    self._ignores(name, "disable_batch_matrix=True leaves its rows as they are. Remove one of the two")
        elif vocab and PAD() in vocab._specials and padding not in (None, vocab.get_padding_index()):
            reason = f"it pads with its vocabulary's PAD, which is {vocab.get_padding_index()}"
            self._ignores("padding_token", f"{reason}. Remove the argument, or leave PAD() out of the specials")
        if self._missing_token != -1 and not self._allow_missing:
            self._ignores("missing_data_token", "a missing value is an error. Give it allow_missing_data=True")
        if vocab and self._overrides("update_vocab"):
            reason = "a dataset is counted all at once. Change the tokens in a hook, or count with vocab += tokens"
            self._ignores("its own update_vocab", reason)
        if vocab and is_users_own(vocab, "numericalize") and not (self._uncached or self._overrides("numericalize")):
            reason = "it looks the numbers up in stoi. Give it disable_numericalize_caching=True"
            self._ignores("its vocabulary's own numericalize", reason)

    def _warn_unless_tokenized_by(self, others: Iterable[Tokenizing], reason: str) -> None:
        """For a field that gets its tokens from `others`, so that its own tokenizer and earlier hooks do not run."""
        for other in others:
            if self._overrides("preprocess") and type(other) is not type(self):
                self._ignores("its own preprocess", reason)
                return
            own = self._tokenizer not in (None, str.split) and _parts(self._tokenizer) != _parts(other._tokenizer)
            if own or (self._pre and self._pre != other._pre):
                self._ignores("its tokenizer" if own else "its pretokenize_hooks", reason)
                return


def _listed(tokens: Any) -> Sequence[Any]:
    return tokens if isinstance(tokens, list | tuple) else [tokens]


def _parts(function: Any) -> Any:
    """Makes equal partials compare equal, such as those of two fields with the tokenizer "split-,"."""
    return (function.func, function.args, function.keywords) if isinstance(function, partial) else function
