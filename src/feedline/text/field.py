"""How a column becomes tokens, and the tokens numbers."""

from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

from feedline import arguments
from feedline.data.pickling import Picklable
from feedline.errors import quoted
from feedline.text import tokenizers
from feedline.text.example import outline
from feedline.text.vocab import Vocab

Hook = Callable[..., Any]
GivenHooks = Hook | Iterable[Hook] | None
Numericalizer = Vocab | Callable[[Any], Any] | None


class Hooks(list[Hook]):
    """Functions that run in turn. Being callable, it is pickled by value, lambdas and all."""

    @classmethod
    def of(cls, name: str, given: GivenHooks) -> "Hooks":
        hooks = () if given is None else given if isinstance(given, Iterable) and not callable(given) else [given]
        return cls(arguments.function(f"each of {name}", hook) for hook in hooks)

    def __call__(self, raw: Any) -> Any:
        for hook in self:
            raw = hook(raw)
        return raw


class Splitting(Picklable):
    """The first half of a field's work: from a raw value to its tokens."""

    def __init__(self, tokenizer: Any, pretokenize_hooks: GivenHooks) -> None:
        self._tokenizer = tokenizers.resolve(tokenizer)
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


class Field(Splitting):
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
        self._numbered: dict[Any, Any] = {}  # what the function gave for each token
        self._keep_raw = arguments.flag("keep_raw", keep_raw)
        self._is_target = arguments.flag("is_target", is_target)
        self._include_lengths = arguments.flag("include_lengths", include_lengths)
        self._fixed_length = arguments.whole_or_none("fixed_length", fixed_length, least=1)
        self._allow_missing = arguments.flag("allow_missing_data", allow_missing_data)
        self._unpadded = arguments.flag("disable_batch_matrix", disable_batch_matrix)
        self._uncached = arguments.flag("disable_numericalize_caching", disable_numericalize_caching)
        self._padding_token, self._missing_token = padding_token, missing_data_token
        self._post = Hooks.of("posttokenize_hooks", posttokenize_hooks)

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
