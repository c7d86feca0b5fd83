"""The public API is frozen: public.txt has every name, argument and default, and every command and flag."""

import inspect
from pathlib import Path

import pytest
import torch

import feedline as fl
from tests import public

RULE = """The public API is not what tests/public.txt lists.

Programs that use it must keep working, so add freely, and never remove or change. A new name is fine, and so is a new
argument with a default, if no other argument changes its place: record those with
`python -m tests.public > tests/public.txt`. For anything else, mend the code and leave the list as it is.
A name that is meant for feedline's own use begins with "_".
"""


def test_the_public_api_is_the_one_that_is_listed():
    listed, found = Path(__file__).with_name("public.txt").read_text("utf-8").splitlines(), public.listing()
    if torch.__version__ < "2.6":  # the drop-in takes torch's own arguments
        listed = [line.replace(", in_order=True", "") for line in listed]
    changes = [f"- {line}" for line in listed if line not in found]
    changes += [f"+ {line}" for line in found if line not in listed]
    if changes:
        pytest.fail("\n".join([RULE, *changes]), pytrace=False)


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        ("f(a, b=1, *, c=2)", "f(a, b=1, d=0, *, e=3, c=2)", True),
        ("f(a, *, c=2)", "f(a, c=2)", True),
        ("f(a, b=1)", "f(a=None, b=1)", True),
        ("f(a=None)", "f(a)", False),
        ("Class", "Class(a=None)", True),
        ("$ feedline head --format csv|tar", "$ feedline head --format csv|npy|tar", True),
        ("f(a, b=1)", "f(a, d=0, b=1)", False),
        ("f(a, b=1)", "f(a, b=2)", False),
        ("f(a, b=1)", "f(a, *, b=1)", False),
        ("f(a, b=1)", "f(a)", False),
        ("f(a)", "f(a, *, b)", False),
        ("f(a)", "g(a)", False),
        ("Class.method()", "Class.method", False),
        ("$ feedline head --format csv|tar", "$ feedline head --format csv", False),
        ("$ feedline head -n VALUE = 5", "$ feedline head -n VALUE = 10", False),
    ],
)
def test_a_release_is_kept_by_additions_alone(old, new, kept):
    assert public.keeps(old, new) == kept


def documented():
    for name in fl.__all__:
        value = getattr(fl, name)
        yield pytest.param(value, id=name)
        for member in public.members(value) if inspect.isclass(value) else ():
            if member[0] != "_" and inspect.isfunction(getattr(value, member, None)):
                yield pytest.param(getattr(value, member), id=f"{name}.{member}")


@pytest.mark.parametrize("value", list(documented()))
def test_a_docstring_names_every_argument_and_has_an_example(value):
    function = value.__init__ if inspect.isclass(value) else value
    names = inspect.signature(function).parameters if inspect.isfunction(function) else ()
    assert [name for name in names if name != "self" and f" {name}: " not in value.__doc__] == []
    assert ">>>" in value.__doc__
