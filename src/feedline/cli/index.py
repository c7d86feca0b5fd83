"""`feedline index`: the manifest that spares ranks a scan."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import click

from feedline.cli.source import SourceOptions, with_source
from feedline.cli.terminal import command, count, say, show_json
from feedline.errors import DataError, quoted
from feedline.formats.pieces import manifest as manifests
from feedline.formats.pieces.counting import scanned
from feedline.formats.pieces.cutter import ROWS
from feedline.formats.sources import FileStream
from feedline.storage.destination import destination_of
from feedline.storage.file import File, is_data_name


@command
@partial(with_source, folders=False)
@click.option("--output", type=click.Path(dir_okay=False), help="A path or URL. By default _feedline, beside the data.")
def index(source: SourceOptions, output: str | None, as_json: bool) -> None:
    """Count the rows, for ranks that each read only their share.

    It writes a small manifest, which whole epochs with shard_by="files" then read instead of scanning the data. Run it
    again whenever the files change. Each split in a folder gets a manifest of its own.
    """
    stream = source.stream()
    if not isinstance(stream, FileStream):
        raise click.UsageError(f"{source.format_name} needs no manifest: its rows are counted when it is listed.")
    location = manifests.beside(stream._files) if output is None else manifests.located(output, {})
    if location is None:
        raise click.UsageError("no folder holds all these files. Give --output, and then stream(..., index=).")
    if output is None:
        with suppress(DataError, OSError):  # there is none, or a damaged one, which is replaced
            location = manifests.own_location(manifests.load(location), stream._files) or location
    else:
        _refuse_data_name(location, stream._files)
        _refuse_other_file(location)
    destination = destination_of(location if isinstance(location, str) else location.url, {})
    manifest = scanned(stream._cutter())
    with destination.staged([destination.name]) as folder:
        (folder / destination.name).write_bytes(manifest.to_bytes())
    rows, pieces, shown = int(manifest.table[:, ROWS].sum()), len(manifest.table), manifests.shown(location)
    if as_json:
        show_json({"rows": rows, "pieces": pieces, "files": len(manifest.names), "manifest": shown})
    else:
        say(f"Wrote {shown}: {count(rows, 'row')} in {count(pieces, 'piece')} of {count(len(manifest.names), 'file')}.")


def _refuse_data_name(location: manifests.Location, files: Sequence[File]) -> None:
    folder, slash, name = manifests.shown(location).replace(os.sep, "/").rpartition("/")
    usual = manifests.beside(files)
    if usual and manifests.shown(usual) == folder + slash + manifests.NAME and is_data_name(name):
        raise click.UsageError(
            f"beside the files, {quoted(name)} could be taken for data. Begin its name with _ and give it no suffix."
        )


def _refuse_other_file(location: manifests.Location) -> None:
    """A manifest is replaced without asking, but a mistyped --output must not cost anyone their data."""
    with suppress(FileNotFoundError):
        if not manifests.is_manifest(location):
            raise FileExistsError(f"{manifests.shown(location)} exists, and is no manifest. Give another --output.")
