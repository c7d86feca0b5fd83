"""Lists the public API, a line for each name: `python -m tests.public > tests/public.txt`."""

import ast
import dataclasses
import importlib
import inspect
from enum import EnumType
from functools import cached_property
from itertools import zip_longest

import click

from feedline.cli.main import feedline as command_line
from tools.reference import PAGES, signature_of

PROTOCOLS = "array call contains enter exit getitem iter len next setitem"
SPECIAL = {f"__{name}__" for name in PROTOCOLS.split()}


def listing():
    return [*(line for path, value in names() for line in described(path, value)), *commands()]


def keeps(old, new):
    """Whether every use of the line `old` works with the line `new`, which may add arguments or choices."""
    if old.startswith("$"):
        words = zip_longest(old.split(), new.split(), fillvalue="")
        return all(set(before.split("|")) <= set(after.split("|")) for before, after in words)
    (path, _, before), (new_path, _, after) = old.partition("("), new.partition("(")
    if path != new_path or before == after or not (before and after):
        return path == new_path and (before == after or (not before and keeps(f"{old}()", new)))
    (places, keywords), (new_places, new_keywords) = _parameters(before), _parameters(after)
    rest = new_places[len(places) :] + new_keywords
    added = [each for each in rest if each not in keywords]
    # An argument that was required may get a default.
    same = [one in (other, other.partition("=")[0]) for one, other in zip(places, new_places, strict=False)]
    kept = len(same) == len(places) and all(same) and set(keywords) <= set(rest)
    return kept and all("=" in each or each.startswith("*") for each in added)


def _parameters(text):
    """Those that can be given by their place, and the others."""
    found = ast.parse(f"def f({text}: pass").body[0].args
    places = [each.arg for each in found.posonlyargs + found.args]
    defaults = [None] * (len(places) - len(found.defaults)) + found.defaults

    def written(names, defaults):
        return [n if d is None else f"{n}={ast.unparse(d)}" for n, d in zip(names, defaults, strict=True)]

    return (
        written(places, defaults) + ["*args"] * bool(found.vararg),
        written([each.arg for each in found.kwonlyargs], found.kw_defaults) + ["**options"] * bool(found.kwarg),
    )


def names():
    """Each public path with its value."""
    for module in PAGES.values():
        yield from exported(module, importlib.import_module(module))


def exported(prefix, module):
    values = {f"{prefix}.{name}": getattr(module, name) for name in sorted(module.__all__)}
    yield from ((path, value) for path, value in values.items() if not inspect.ismodule(value))
    for path, value in values.items():
        if inspect.ismodule(value):
            yield from exported(path, value)


def path_of(value):
    """The first of its public paths, if it has one."""
    return next((path for path, each in names() if each is value), None)


def described(path, value):
    if path_of(value) != path:
        yield f"{path} is {path_of(value)}"
    elif not inspect.isclass(value):
        yield path + signature_of(value)
    else:
        # An enum's constructor is Python's own, and differs between its versions.
        own = any(map(inspect.isfunction, (value.__new__, value.__init__))) and not isinstance(value, EnumType)
        yield path + (signature_of(value) if own else "")
        bases = [base for base in value.__mro__[1:] if path_of(base) or not is_ours(base)]
        if bases[0].__module__ != "abc" and bases[0] is not object:
            yield f"{path} extends {path_of(bases[0]) or bases[0].__module__.split('.')[0] + '.' + bases[0].__name__}"
        for name, member in sorted(members(value).items()):
            is_method = callable(getattr(value, name, None)) and not isinstance(member, property | cached_property)
            yield f"{path}.{name}" + (signature_of(getattr(value, name)) if is_method else "")


def members(cls):
    """Those that feedline defines, less those that a public base lists."""
    listed = {ancestor for base in cls.__mro__[1:] if path_of(base) for ancestor in base.__mro__}
    found = {}
    for base in reversed(cls.__mro__):
        if is_ours(base) and base not in listed:
            found |= dict.fromkeys(attributes(base)) | dict(vars(base))
    return {name: member for name, member in found.items() if name[0] != "_" or name in SPECIAL}


def attributes(cls):
    """Those of its objects."""
    if dataclasses.is_dataclass(cls):
        yield from (field.name for field in dataclasses.fields(cls))
    for node in ast.walk(ast.parse(inspect.getsource(cls))):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            yield node.attr


def is_ours(cls):
    return cls.__module__.startswith("feedline.")


def commands():
    for prefix, command in [
        ("", command_line),
        *((f" {name}", c) for name, c in sorted(command_line.commands.items())),
    ]:
        yield f"$ feedline{prefix}"
        for parameter in command.params:
            words = ["/".join(parameter.opts + parameter.secondary_opts)]
            if isinstance(parameter, click.Argument):
                words = [parameter.name.upper() + "..." * (parameter.nargs < 0)]
            elif not parameter.is_flag:
                kind = "|".join(parameter.type.choices) if isinstance(parameter.type, click.Choice) else "VALUE"
                words += [kind, f"= {parameter.default}"] if isinstance(parameter.default, int | str) else [kind]
            yield f"$ feedline{prefix} {' '.join(words)}"


if __name__ == "__main__":
    print(*listing(), sep="\n")
