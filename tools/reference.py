"""Write docs/reference from the public names' signatures and docstrings."""

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from enum import EnumType
from functools import cached_property
from pathlib import Path
from types import FunctionType, ModuleType

ROOT = Path(__file__).parents[1]
PAGES = {"feedline": "feedline", **{name: f"feedline.{name}" for name in ("image", "lm", "text", "torch")}}
NOTICE = "<!-- Written by `make docs`. Change the docstrings, not this page. -->"
SECTION = re.compile(r"(Args|Attributes|Raises):\n")
PROPERTY, METHOD = property | cached_property, FunctionType | classmethod | staticmethod
WIDTH = 100


def outputs(root: Path) -> dict[Path, str]:
    """What each file should hold."""
    return {root / f"docs/reference/{name}.md": page(importlib.import_module(module)) for name, module in PAGES.items()}


def page(module: ModuleType) -> str:
    names = dict(public(module))
    index = ", ".join(f"[`{name}`](#{_anchor(name)}{_twin(name, names)})" for name in names)
    parts = [f"# `{module.__name__}`", NOTICE, *markdown(module.__doc__), index]
    shown: dict[object, str] = {}
    for name, value in names.items():
        parts += entry("##", name, value)
        if inspect.isclass(value):
            parts += members(name, value, names, shown)
    return "\n\n".join(parts) + "\n"


def public(module: ModuleType) -> Iterator[tuple[str, object]]:
    """In alphabetical order; then what only a submodule exports."""
    names = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    yield from ((name, value) for name, value in names.items() if not inspect.ismodule(value))
    for name, value in names.items():
        if inspect.ismodule(value):
            yield from ((f"{name}.{inner}", each) for inner, each in public(value) if each not in names.values())


def members(name: str, cls: type, names: dict[str, object], shown: dict[object, str]) -> Iterator[str]:
    """Those that feedline defines, less those of a base that has its own entry. Those in `shown` are only named."""
    bases = [base for base in cls.__mro__[1:] if base in names.values() or _exported(base)]
    if bases:
        where = "" if bases[0] in names.values() else f"{bases[0].__module__.partition('.')[0]}."
        yield f"A subclass of `{where}{bases[0].__name__}`."
    told = {ancestor for base in bases for ancestor in base.__mro__}
    own = [base for base in cls.__mro__ if base not in told and base.__module__.startswith("feedline.")]
    found = {member: inspect.getattr_static(cls, member) for base in own for member in vars(base) if member[0] != "_"}
    found = {member: value for member, value in found.items() if isinstance(value, PROPERTY | METHOD)}
    if shared := [f"[`{member}`](#{_anchor(shown[value])})" for member, value in found.items() if value in shown]:
        yield f"It also has {', '.join(shared)}."
    for member, value in found.items():
        if value not in shown:
            shown[value] = f"{name}.{member}"
            yield from entry("###", shown[value], getattr(cls, member))


def entry(level: str, name: str, value) -> Iterator[str]:
    yield f"{level} `{name}`"
    maker = value.__init__ if inspect.isclass(value) else value
    if (inspect.isfunction(maker) or inspect.ismethod(maker)) and not isinstance(value, EnumType):
        yield f"```\n{call(name.rpartition('.')[2], value)}\n```"
    yield from markdown(inspect.getdoc(value))


def call(name: str, function) -> str:
    """Its signature, wrapped at the commas."""
    unbroken = re.sub(r"(?<!,) ", "\0", name + signature_of(function))
    return textwrap.fill(unbroken, WIDTH, subsequent_indent="    ", break_on_hyphens=False).replace("\0", " ")


def signature_of(function) -> str:
    """Without its annotations, which name private types."""
    signature = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    text = str(inspect.Signature(parameters)).replace("<factory>", "...")
    return re.sub(r"<(?:class '|function )(?:[\w.]+\.)?(\w+)[^>]*>", r"\1", text)  # without a module or an address


def markdown(docstring: str | None) -> Iterator[str]:
    """A paragraph is an example, a section of `name: text` items, or prose."""
    for paragraph in filter(None, inspect.cleandoc(docstring or "").split("\n\n")):
        if paragraph.lstrip().startswith(">>>"):
            yield f"```pycon\n{re.sub(r' +# doctest:.*', '', textwrap.dedent(paragraph))}\n```"
        elif section := SECTION.match(paragraph):
            items = re.split(r"\n(?! )", textwrap.dedent(paragraph[section.end() :]))
            pairs = (" ".join(item.split()).split(": ", 1) for item in items)
            if section[1] != "Args":
                yield f"{section[1]}:"
            yield "\n".join(f"- `{name}`: {_literal(text)}" for name, text in pairs)
        else:
            yield _literal(re.sub(r"\n +", " ", paragraph))


def _literal(prose: str) -> str:
    """Escapes, outside code, what Markdown would take for a tag or for emphasis."""
    return re.sub(r"(`[^`]*`)|[<*_]", lambda found: found[1] or f"\\{found[0]}", prose)


def _exported(cls: type) -> bool:
    return cls in vars(importlib.import_module("feedline")).values()


def _anchor(name: str) -> str:
    return name.lower().replace(".", "")


def _twin(name: str, names: dict[str, object]) -> str:
    """The anchors of `Stream` and `stream` differ by a number."""
    earlier = [other for other in names if other.lower() == name.lower()].index(name)
    return f"-{earlier}" if earlier else ""


if __name__ == "__main__":
    for path, text in outputs(ROOT).items():
        path.write_text(text, "utf-8")
