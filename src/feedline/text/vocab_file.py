"""A vocabulary's JSON file."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from feedline import arguments
from feedline.errors import DataError, quoted
from feedline.text import specials
from feedline.text.counting import listed
from feedline.text.specials import Special

VERSION = 1
MARK = "feedline_vocab"


def write(path: str | os.PathLike[str], itos: list[Any], freqs: dict[Any, int] | None) -> None:
    counts = None if freqs is None else [[_encoded(token), count] for token, count in freqs.items()]
    text = json.dumps({MARK: VERSION, "itos": list(map(_encoded, itos)), "freqs": counts}, indent=0)
    target = Path(path).expanduser()
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")  # every rank may save at once
    try:
        partial.write_text(text + "\n", "utf-8")
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> tuple[list[Any], dict[Any, int] | None]:
    saved = json.loads(Path(path).expanduser().read_bytes())
    if arguments.whole(MARK, saved[MARK], least=1) > VERSION:
        raise DataError(f"it has format version {quoted(saved[MARK])}, from a newer release. Upgrade feedline.")
    itos = list(map(_decoded, listed("itos", saved["itos"])))
    if saved["freqs"] is None:
        return itos, None
    pairs = (listed("an entry of freqs", pair) for pair in listed("freqs", saved["freqs"]))
    return itos, {_decoded(token): arguments.whole("a count", count) for token, count in pairs}


@contextmanager
def naming_file(path: str | os.PathLike[str]) -> Iterator[None]:
    """Whatever is wrong with a vocabulary's file becomes a DataError with its path."""
    name = os.fspath(path)
    try:
        yield
    except DataError as error:
        error.path = name
        raise
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        problem = (
            f"this is no file that Vocab.save wrote, or it is damaged ({quoted(error, 100)}). For another library's "
            "vocabulary, use Vocab.from_itos or Vocab.from_stoi."
        )
        raise DataError(problem, path=name) from None


def _encoded(token: Any) -> Any:
    if isinstance(token, Special):
        return {"special": _name(type(token)), "token": str(token)}
    if token is not None and not isinstance(token, str | int | float):
        raise TypeError(f"JSON holds tokens that are text or numbers, not {quoted(token)}. Pickle this vocabulary")
    return token


def _decoded(entry: Any) -> Any:
    if not isinstance(entry, dict):
        return _encoded(entry)
    name = entry["special"]
    classes = list(_classes(Special))
    # A class that was saved from __main__ is often loaded from a module, so its bare name counts too.
    own = str(name).rpartition(".")[2]
    alike = [kind for kind in classes if kind.__name__ == own and kind.__module__ != specials.__name__]
    found = [kind for kind in classes if _name(kind) == name] or (alike if len(set(map(_name, alike))) == 1 else [])
    if not found:
        raise DataError(f"it has a special token of the class {quoted(name, 200)}. Define or import that class first.")
    return found[-1](entry["token"])  # the latest definition, since a notebook's cell may have run twice


def _name(kind: type) -> str:
    return kind.__name__ if kind.__module__ == specials.__name__ else f"{kind.__module__}.{kind.__qualname__}"


def _classes(kind: type[Special]) -> Iterator[type[Special]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _classes(subclass)
