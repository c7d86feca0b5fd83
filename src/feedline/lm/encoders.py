"""One face on the tokenizers of transformers, `tokenizers` and tiktoken.

An encoder works on its own copy, so the user's tokenizer is not changed, and what is done to it later is not seen.
"""

import copy
import os
import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import lru_cache, partial
from importlib import import_module
from itertools import pairwise
from typing import Any, TypeVar, cast

import numpy as np

from feedline.columns.column import is_instance
from feedline.columns.memory import Array
from feedline.columns.ragged import Spans, offsets_of
from feedline.data.identity import digest
from feedline.data.pickling import Picklable, cached_property
from feedline.errors import DataError, blame, quoted
from feedline.executors.cores import default_threads
from feedline.executors.threads import Pool
from feedline.lm.words import WordIds, goes_by_words

T = TypeVar("T")

CALL_CHARACTERS = 1 << 20  # a tokenizer holds about 25 bytes for each, until its ids are in an array
FEW_CHARACTERS = 1 << 10  # are not worth cutting into words
IMPORTED_IN = os.getpid()


class Encoder(Picklable, ABC):
    """`eos` is the id of the end token, if the tokenizer knows one."""

    eos: int | None = None
    matches_added = True  # an added token's text becomes that token

    def encode(self, texts: Sequence[str], special: bool) -> Spans:
        """The ids of each text. With `special`, the tokenizer adds its own tokens, such as a BOS."""
        ends = offsets_of([len(text) for text in texts])
        cuts = np.flatnonzero(np.diff(ends[:-1] // CALL_CHARACTERS)) + 1
        calls = [partial(self._part, texts, *rows, special) for rows in pairwise([0, *cuts.tolist(), len(texts)])]
        values, lengths = zip(*on_threads(calls, len(calls) > 1), strict=True)
        return Spans.packed(np.concatenate(values), np.concatenate(lengths))

    def encode_each(self, texts: Sequence[str], special: bool, first: int = 0) -> list[Array]:
        """In one call, and in the tokenizer's own type. `first` is the position of the first text, for an error."""
        try:
            return self._encode(texts, special)
        except Exception:
            for position, text in enumerate(texts, first):
                self._check(text, special, position)
            raise

    def ids(self, text: str, special: bool = False) -> list[int]:
        """Those of one text."""
        ids: list[int] = self._encode([text], special)[0].tolist()
        return ids

    def _part(self, texts: Sequence[str], start: int, stop: int, special: bool) -> tuple[Array, Array]:
        rows = self.encode_each(texts[start:stop], special, start)
        values = np.concatenate(rows, dtype=self.dtype, casting="unsafe") if rows else np.zeros(0, self.dtype)
        return values, np.array([len(row) for row in rows], np.int64)

    def _check(self, text: str, special: bool, position: int) -> None:
        """Blame this text if it fails alone. `tokenizers` raises a plain Exception."""
        try:
            text.encode()
            self._encode([text], special)
        except UnicodeError:
            problem = 'the text holds half of a surrogate pair. Repair it with map and text.encode(errors="replace").'
            raise blame(DataError(problem), position) from None
        except Exception as error:
            raise blame(DataError(f"the tokenizer refuses {quoted(text)}: {error}"), position) from None

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """Above 16 bits it is signed, since PyTorch's embeddings and Megatron's files take int32 and not uint32."""
        return np.min_scalar_type(self.largest) if self.largest < 1 << 16 else np.dtype(np.int32)

    @cached_property
    def largest(self) -> int:
        """The highest id that it can give."""
        return max([*self._vocabulary(), *self.ids("", True)])

    @cached_property
    def ending(self) -> list[int]:
        """The tokens that it adds after a text, such as BERT's [SEP]."""
        added = self.ids("", True)
        if not added:
            return []
        word = next(
            filter(None, (self.decode([id]).strip() for id in sorted(set(self._vocabulary()) - set(self.added))))
        )
        wrapped, plain = self.ids(word, True), self.ids(word)
        return next(added[n:] for n in range(len(added), -1, -1) if wrapped == added[:n] + plain + added[n:])

    @cached_property
    def opening(self) -> list[int]:
        """The tokens that it adds before a text, such as a BOS."""
        added = self.ids("", True)
        return added[: len(added) - len(self.ending)]

    @cached_property
    def signature(self) -> str:
        """A digest of all that decides the ids."""
        return digest(*self._content())

    @cached_property
    def added(self) -> dict[int, str]:
        """The tokens that are matched in a text before the rest is split, such as the end of a turn."""
        return self._added()

    @abstractmethod
    def _encode(self, texts: Sequence[str], special: bool) -> list[Array]: ...

    @abstractmethod
    def decode(self, ids: list[int]) -> str:
        """Special tokens included."""

    @abstractmethod
    def _vocabulary(self) -> Iterable[int]: ...

    @abstractmethod
    def _added(self) -> dict[int, str]: ...

    @abstractmethod
    def _content(self) -> Iterable[Any]: ...


def _loaded(json: str, split_specials: bool) -> Any:
    tokenizer = import_module("tokenizers").Tokenizer.from_str(json)
    if hasattr(tokenizer, "compile"):
        tokenizer.truncation = tokenizer.padding = None
    else:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = split_specials
    return tokenizer


class _Copy:
    """The tokenizer that has this JSON. Nothing changes it, so encoders may share it."""

    def __init__(self, json: str, split_specials: bool) -> None:
        tokenizer = _loaded(json, split_specials)
        self.tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    @cached_property
    def ids(self) -> list[int]:
        return list(self.tokenizer.get_vocab().values())

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        """The model's own."""
        return cast(dict[str, int], self.tokenizer.get_vocab(with_added_tokens=False))


# Loading is slow and holds the GIL, and a program usually gives one tokenizer to all its sources and epochs.
_latest_copy = lru_cache(1)(_Copy)


class RustEncoder(Encoder):
    """A tokenizer of the `tokenizers` library, held as its JSON. Version 1 of that has another API than version 0."""

    def __init__(self, tokenizer: Any, split_specials: bool) -> None:
        self._json: str = tokenizer.to_str()
        self.matches_added = not split_specials
        if re.search(r'"dropout":\s*(0\.\d*[1-9]|1\.0)', self._json):
            raise ValueError(
                "this tokenizer has BPE dropout, so its ids would differ from run to run, whatever the seed. Build its "
                "model with dropout=None."
            )
        if tokenizer.truncation or tokenizer.padding:
            self._json = _loaded(self._json, split_specials).to_str()  # so that they do not change its signature either

    @cached_property
    def _copy(self) -> _Copy:
        return _latest_copy(self._json, not self.matches_added)

    @property
    def _tokenizer(self) -> Any:
        return self._copy.tokenizer

    def _encode(self, texts: Sequence[str], special: bool) -> list[Array]:
        if not hasattr(self._tokenizer, "encode_batch_fast"):
            options = {"add_special_tokens": special, "encode_special_tokens": not self.matches_added}
            return [np.from_dlpack(each.ids_dlpack) for each in self._tokenizer.encode_batch(texts, **options)]
        if os.getpid() != IMPORTED_IN:  # a fork has lost the library's threads, and would wait for them for ever
            os.environ["TOKENIZERS_PARALLELISM"] = "false"
        size = sum(map(len, texts))
        if size < FEW_CHARACTERS or self._by_words is None or size < self._by_words.cost:
            return [_array(each.ids) for each in self._tokenizer.encode_batch_fast(texts, add_special_tokens=special)]
        rows = self._by_words(texts)
        if special and (self.opening or self.ending):
            opening, ending = _array(self.opening), _array(self.ending)
            return [np.concatenate([opening, row, ending]) for row in rows]
        return rows

    @cached_property
    def _by_words(self) -> WordIds | None:
        tokenizer = self._tokenizer

        def encode(texts: list[str]) -> list[list[int]]:
            return [each.ids for each in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

        if not goes_by_words(self._json):
            return None
        vocabulary = self._copy.vocabulary.copy()
        for text in self.added.values():
            vocabulary.pop(text, None)
        return WordIds(encode, vocabulary)

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def _vocabulary(self) -> Iterable[int]:
        return self._copy.ids

    def _added(self) -> dict[int, str]:
        added = getattr(self._tokenizer, "added_tokens", None)
        added = self._tokenizer.get_added_tokens_decoder() if added is None else added
        return {id: token.content for id, token in added.items()}

    def _content(self) -> Iterable[Any]:
        return self._json, not self.matches_added


class PythonEncoder(Encoder):
    """One of transformers' tokenizers that is not built on `tokenizers`, such as ByT5's."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = copy.deepcopy(tokenizer)
        self.matches_added = not getattr(tokenizer, "split_special_tokens", False)

    def _encode(self, texts: Sequence[str], special: bool) -> list[Array]:
        options = {"add_special_tokens": special, "padding": False, "truncation": False, "verbose": False}
        return [_array(ids) for ids in self._tokenizer(list(texts), **options)["input_ids"]] if texts else []

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def _vocabulary(self) -> Iterable[int]:
        return cast(Iterable[int], self._tokenizer.get_vocab().values())

    def _added(self) -> dict[int, str]:
        return {id: token.content for id, token in self._tokenizer.added_tokens_decoder.items()}

    def _content(self) -> Iterable[Any]:
        tokenizer = self._tokenizer
        settings = {name: value for name, value in vars(tokenizer).items() if isinstance(value, bool)}
        vocabulary, merges = sorted(tokenizer.get_vocab().items()), getattr(tokenizer, "bpe_ranks", None)
        model = tokenizer.sp_model.serialized_model_proto() if hasattr(tokenizer, "sp_model") else b""
        return type(tokenizer).__name__, vocabulary, merges, model, sorted(settings.items()), self.added


class TiktokenEncoder(Encoder):
    """It adds no token of its own, and a special token's name in a text is only text, as in `encode_ordinary`."""

    matches_added = False

    def __init__(self, encoding: Any) -> None:
        self._encoding = encoding
        self.eos = encoding.eot_token if "<|endoftext|>" in encoding.special_tokens_set else None

    def _encode(self, texts: Sequence[str], special: bool) -> list[Array]:
        return [self._encoding.encode_to_numpy(text, disallowed_special=()) for text in texts]

    def decode(self, ids: list[int]) -> str:
        return str(self._encoding.decode(ids))

    def _vocabulary(self) -> Iterable[int]:
        return range(self._encoding.n_vocab)

    def _added(self) -> dict[int, str]:
        return {self._encoding.encode_single_token(text): text for text in self._encoding.special_tokens_set}

    def _content(self) -> Iterable[Any]:
        return self._encoding._pat_str, sorted(self._encoding._mergeable_ranks.items()), sorted(self.added.items())


def encoder_of(tokenizer: Any) -> Encoder:
    if is_instance(tokenizer, "tiktoken", "Encoding"):
        return TiktokenEncoder(tokenizer)
    if is_instance(tokenizer, "tokenizers", "CompiledTokenizer"):  # only its pickle gives its JSON
        tokenizer = import_module("tokenizers").Tokenizer.from_str(tokenizer.__reduce__()[1][0].decode())
    if is_instance(tokenizer, "tokenizers.implementations", "BaseTokenizer"):
        tokenizer = tokenizer._tokenizer
    if is_instance(tokenizer, "tokenizers", "Tokenizer"):
        return RustEncoder(tokenizer, getattr(tokenizer, "encode_special_tokens", False))
    if not is_instance(tokenizer, "transformers.tokenization_utils_base", "PreTrainedTokenizerBase"):
        advice = " Load it first: AutoTokenizer.from_pretrained(name)." if isinstance(tokenizer, str) else ""
        advice = " Give its .tokenizer." if hasattr(tokenizer, "tokenizer") else advice
        raise TypeError(
            f"tokenizer must be from transformers, tokenizers or tiktoken, not {quoted(tokenizer)}.{advice}"
        )
    backend = getattr(tokenizer, "backend_tokenizer", None)
    encoder = PythonEncoder(tokenizer) if backend is None else RustEncoder(backend, tokenizer.split_special_tokens)
    encoder.eos = tokenizer.eos_token_id
    return encoder


def on_threads(calls: Iterable[Callable[[], T]], several: bool) -> list[T]:
    """The calls' results. Each begins as soon as `calls` gives it, so the work of making them overlaps."""
    with closing(Pool(default_threads() if several else 0)) as pool:
        return [job.result() for job in [pool.submit(call) for call in calls]]


def _array(ids: list[int]) -> Array:
    """Nearly twice as quick as `np.array`."""
    return np.frombuffer(struct.pack(f"{len(ids)}I", *ids), np.uint32)
