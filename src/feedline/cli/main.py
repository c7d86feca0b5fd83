"""The command itself."""

import click

from feedline.cli.commands import cache, convert, head, verify
from feedline.cli.compile import compile
from feedline.cli.index import index
from feedline.cli.inspect import inspect


@click.group(
    commands=[inspect, head, verify, convert, index, cache, compile],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="feedline")
def feedline() -> None:
    """Look at training data, check it and convert it.

    A PATH is a file, a folder, a quoted glob or a URL. The exit status is 0 on success, 1 for bad data or a failure,
    and 2 for a wrong command line.
    """
