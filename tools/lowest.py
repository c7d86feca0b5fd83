"""Print the requirements of `make lowest`: each dependency and extra at its lower bound, and the other test tools."""

import re
import tomllib
from pathlib import Path


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0]


def at_lower_bound(requirement):
    bound = re.search(r">=\s*([\w.]+)", requirement)
    if bound is None:
        raise SystemExit(f"pyproject.toml: {requirement!r} has no lower bound. Give it one with >=.")
    return f"{name_of(requirement)}=={bound[1]}"


def members(groups, name):
    for member in groups[name]:
        yield from [member] if isinstance(member, str) else members(groups, member["include-group"])


def requirements(pyproject):
    project = pyproject["project"]
    extras = [requirement for extra in project["optional-dependencies"].values() for requirement in extra]
    pinned = {name_of(requirement): at_lower_bound(requirement) for requirement in project["dependencies"] + extras}
    tools = [tool for tool in members(pyproject["dependency-groups"], "test") if name_of(tool) not in pinned]
    return [*pinned.values(), *tools]


if __name__ == "__main__":
    print(*requirements(tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())), sep="\n")
