"""What the commands write: results to standard output, warnings and errors to standard error, and only plain text."""

import json
import math
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any

import click
import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from feedline.errors import FeedlineError, printable

_CSV_OPTIONS = ("delimiter", "quote", "decimal", "skip_rows", "header", "escape", "extra_cells", "date_format")
FORMAT_OPTIONS = ("encoding", *_CSV_OPTIONS, "field", "newline", "partitions")


def command(run: Callable[..., None]) -> click.Command:
    """Make a command with `--json`, in which bad input ends in a message and not in a traceback."""

    @wraps(run)
    def guarded(as_json: bool, **arguments: Any) -> None:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: click.echo(f"Warning: {_message(message)}", err=True)
            try:
                run(as_json=as_json, **arguments)
            except BrokenPipeError:
                raise  # click ends quietly, as under `| head`
            except (FeedlineError, OSError, ValueError, TypeError, ImportError) as error:
                if as_json:
                    show_json(error_json(error))
                raise click.ClickException(_message(error)) from None

    return click.command()(click.option("--json", "as_json", is_flag=True, help="Write JSON.")(guarded))


def error_json(error: BaseException) -> dict[str, Any]:
    return {"error": str(error), **{name: getattr(error, name, None) for name in ("path", "record", "column")}}


def say(text: str = "") -> None:
    click.echo(printable(text))


def show_json(value: Any) -> None:
    """In ASCII, so with every control character escaped."""
    click.echo(json.dumps(_as_json(value), allow_nan=False).replace("\x7f", "\\u007f"))


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # a file or a pipe has no edge to wrap at
    with console.capture() as capture:
        console.print(table)
    for line in capture.get().splitlines():
        click.echo(line.rstrip())


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def _message(problem: object) -> str:
    """The text of an error or a warning, and the flags, if any, for the Python options that it names."""
    text = " ".join([str(problem), *getattr(problem, "__notes__", ())])
    flags = dict.fromkeys(map(flag, re.findall(rf"\b(format|split|beside|{'|'.join(FORMAT_OPTIONS)})=", text)))
    text += f" (On the command line: {', '.join(flags)}.)" if flags else ""
    others = dict.fromkeys(re.findall(r"\b(?:columns|dtype|features|schema|storage_options)=", text))
    return printable(text + (f" (Only in Python: {', '.join(others)}.)" if others else ""))


def _as_json(value: Any) -> Any:
    """JSON has no NaN and no bytes: they become null and a description."""
    if isinstance(value, np.ndarray | np.generic):
        return _as_json(value.astype(str).tolist() if value.dtype.kind in "mM" else value.tolist())
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, bytes):
        return f"<{len(value)} bytes>"
    return value if value is None or isinstance(value, str | int | float) else str(value)
