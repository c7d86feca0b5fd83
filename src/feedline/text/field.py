"""Fields: how a column becomes tokens, and the tokens numbers."""

import importlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from numbers import Real
from typing import Any

from feedline import arguments
from feedline.columns.column import is_instance
from feedline.data.pickling import Picklable
from feedline.errors import quoted, warn
from feedline.text.example import listing, outline
from feedline.text.settings import FixedSettings
from feedline.text.specials import PAD
from feedline.text.vocab import Vocab

Tokenizer = Callable[[Any], Any]


def _tokenizer_function(tokenizer: Any) -> Tokenizer | None:
    if tokenizer is None:
        return None
    if isinstance(tokenizer, str):
        kind, _, detail = tokenizer.partition("-")
        if kind == "split" and (detail or tokenizer == kind):
            return partial(str.split, sep=detail) if detail else str.split
        if kind == "spacy":
            _spacy_pipeline(model := detail or "en_core_web_sm")  # loaded here, so that a missing model fails early
            return SpacyWords(model)
        raise ValueError(
            f'tokenizer must be "split", "split-SEPARATOR", "spacy", "spacy-MODEL", a function or None, not '
            f"{quoted(tokenizer)}"
        )
    if is_instance(tokenizer, "tokenizers", "Tokenizer"):
        return partial(_encoded_tokens, tokenizer)
    if hasattr(tokenizer, "convert_tokens_to_ids"):  # from transformers: calling it would give ids and masks
        tokenizer = tokenizer.tokenize
    if not callable(tokenizer):
        raise TypeError(f'tokenizer must be a function, a name such as "split", or None, not {quoted(tokenizer)}')
    function: Tokenizer = tokenizer
    return function


@dataclass(frozen=True)
class SpacyWords:
    """spaCy's tokenizer. It holds only the model's name, which keeps its pickle small."""

    model: str

    def __call__(self, text: str) -> list[str]:
        return [token.text for token in _spacy_pipeline(self.model).tokenizer(text)]


def spacy() -> Any:
    try:
        return importlib.import_module("spacy")
    except ImportError as error:
        error.add_note("This needs spaCy: pip install spacy")
        raise


@cache
def _spacy_pipeline(model: str) -> Any:
    try:
        return spacy().blank(model) if len(model) == 2 else spacy().load(model)
    except OSError as error:
        error.add_note('Install the model with "python -m spacy download", or name a language, as in "spacy-en".')
        raise


def _encoded_tokens(tokenizer: Any, text: str) -> Any:
    return tokenizer.encode(text).tokens


Hook = Callable[..., Any]
GivenHooks = Hook | Iterable[Hook] | None
Numericalizer = Vocab | Callable[[Any], Any] | None


class Hooks(list[Hook]):
    """Functions that run in turn. It is callable so that `Picklable` gives it to cloudpickle, which takes lambdas."""

    @classmethod
    def of(cls, name: str, given: GivenHooks) -> "Hooks":
        hooks = () if given is None else given if isinstance(given, Iterable) and not callable(given) else [given]
        return cls(arguments.function(f"each of {name}", hook) for hook in hooks)

    def __call__(self, raw: Any) -> Any:
        for hook in self:
            raw = hook(raw)
        return raw


class Tokenizing(FixedSettings, Picklable):
    """What Field and MultioutputField share: a tokenizer, the hooks before it, and the fields that get the tokens."""

    def __init__(self, tokenizer: Any, pretokenize_hooks: GivenHooks) -> None:
        self._tokenizer = _tokenizer_function(tokenizer)
        self._pre = Hooks.of("pretokenize_hooks", pretokenize_hooks)

    def add_pretokenize_hook(self, hook: Hook) -> None:
        """Run `hook(raw) -> raw` after the others, on datasets that are loaded from now on.

        >>> Field("text").add_pretokenize_hook(str.lower)
        """
        self._pre.append(arguments.function("hook", hook))

    def remove_pretokenize_hooks(self) -> None:
        """Forget all hooks that run before the tokenizer.

        >>> Field("text", pretokenize_hooks=[str.lower]).remove_pretokenize_hooks()
        """
        self._pre.clear()

    @property
    def _outputs(self) -> tuple["Field", ...]:
        raise NotImplementedError


class Field(Tokenizing):
    """Turns a column into tokens as a dataset is loaded, and the tokens into numbers for each batch.

    Args:
        name: What examples and batches call it.
        tokenizer: "split", "split-SEPARATOR", "spacy", "spacy-MODEL", a function, a spaCy pipeline, a Hugging Face
            tokenizer, or None to take the values as they are.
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
        self._post = Hooks.of("posttokenize_hooks", posttokenize_hooks)
        self._warn_of_unused_options()

    @property
    def name(self) -> str:
        """What examples and batches call it."""
        return self._name

    @property
    def vocab(self) -> Vocab | None:
        """The numericalizer, if it is a vocabulary."""
        return self._vocab

    def add_posttokenize_hook(self, hook: Hook) -> None:
        """Run `hook(raw, tokens) -> (raw, tokens)` after the others, on datasets that are loaded from now on.

        >>> Field("text").add_posttokenize_hook(lambda raw, tokens: (raw, tokens[:100]))
        """
        self._post.append(arguments.function("hook", hook))

    def remove_posttokenize_hooks(self) -> None:
        """Forget all hooks that run after the tokenizer.

        >>> Field("text", posttokenize_hooks=[lambda raw, tokens: (raw, tokens[1:])]).remove_posttokenize_hooks()
        """
        self._post.clear()

    def __repr__(self) -> str:
        shown = {"name": repr(self._name), "keep_raw": self._keep_raw, "is_target": self._is_target}
        return outline(self, shown if self._vocab is None else {**shown, "vocab": self._vocab})

    @property
    def _outputs(self) -> tuple["Field", ...]:
        return (self,)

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

    def _warn_unless_tokenized_by(self, others: Iterable[Tokenizing], reason: str) -> None:
        """For a field that gets its tokens from `others`, so that its own tokenizer and earlier hooks do not run."""
        for other in others:
            own = self._tokenizer not in (None, str.split) and _parts(self._tokenizer) != _parts(other._tokenizer)
            if own or (self._pre and self._pre != other._pre):
                self._ignores("its tokenizer" if own else "its pretokenize_hooks", reason)
                return


def _parts(function: Any) -> Any:
    """Makes equal partials compare equal, such as those of two fields with the tokenizer "split-,"."""
    return (function.func, function.args, function.keywords) if isinstance(function, partial) else function


def missing(field: Field) -> str:
    return (
        f"a value of the field {quoted(field.name)} is missing. Fill it in, leave the row out, or give the field "
        "allow_missing_data=True."
    )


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


class MultioutputField(Tokenizing):
    """Tokenizes a column once for several fields, whose own tokenizers and pre-tokenize hooks are not used.

    Args:
        output_fields: The fields. Each runs its post-tokenize hooks on the tokens, and numbers them in its own way.
        tokenizer: As in `Field`.
        pretokenize_hooks: As in `Field`.
        pretokenization_hooks: The name that Podium's manual has for `pretokenize_hooks`.

    >>> from feedline.text import TabularDataset
    >>> size = Field("size", posttokenize_hooks=[lambda raw, tokens: (raw, [len(token) for token in tokens])])
    >>> TabularDataset({"text": ["a gem"]}, {"text": MultioutputField([Field("word"), size])})[0]
    Example({
        word: (None, ['a', 'gem']),
        size: (None, [1, 3])
    })
    """

    def __init__(
        self,
        output_fields: Iterable[Field],
        tokenizer: Any = "split",
        pretokenize_hooks: GivenHooks = None,
        *,
        pretokenization_hooks: GivenHooks = None,
    ) -> None:
        if pretokenize_hooks is not None and pretokenization_hooks is not None:
            raise ValueError("pretokenize_hooks and pretokenization_hooks are one argument: give one of the two")
        super().__init__(tokenizer, pretokenization_hooks if pretokenize_hooks is None else pretokenize_hooks)
        self._fields = tuple(output_fields)
        for field in self._fields:
            if not isinstance(field, Field):
                raise TypeError(f"the outputs of a MultioutputField must be Fields, not {quoted(field)}")

    def __repr__(self) -> str:
        return outline(self, {"fields": listing(self._fields)})

    @property
    def _outputs(self) -> tuple[Field, ...]:
        return self._fields
