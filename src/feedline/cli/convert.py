"""`feedline convert`."""

from pathlib import Path

import click

from feedline.cli.source import Source, with_source
from feedline.cli.terminal import command, count, say, show_json
from feedline.formats.writing.write import shard_names, write
from feedline.storage.remote.address import is_url


@command
@with_source
@click.argument("target", type=click.Path(dir_okay=False))
@click.option("--shards", type=click.IntRange(1), default=1, show_default=True, help="How many files to make.")
@click.option("--overwrite", is_flag=True, help="Replace files that exist.")
def convert(source: Source, target: str, shards: int, overwrite: bool, as_json: bool) -> None:
    """Save the rows in another format.

    TARGET ends in .parquet, .arrow, .jsonl or .tfrecord; a further .gz, .zst, .bz2 or .xz compresses it. The format
    options describe PATH. Nothing is written unless every row is.
    """
    if is_url(target):
        raise click.UsageError("TARGET must be a local path. In Python, fl.write also takes a URL.")
    path = Path(target).expanduser()
    for name in () if overwrite else shard_names(path, shards, {}, str):
        if path.with_name(name).exists():
            raise FileExistsError(f"{path.with_name(name)} exists. Give --overwrite to replace it.")
    dataset = source.read()
    files = write(dataset, target, shards=shards)
    if as_json:
        show_json({"rows": len(dataset), "files": files})
    else:
        others = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
        say(f"Wrote {count(len(dataset), 'row')} to {files[0]}{others}.")
