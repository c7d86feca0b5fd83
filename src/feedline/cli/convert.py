"""`feedline convert`."""

import click

from feedline.cli.source import Source, with_source
from feedline.cli.terminal import command, count, say, show_json
from feedline.formats.writing.shards import shard_names
from feedline.formats.writing.write import write
from feedline.storage.destination import destination_of


@command
@with_source
@click.argument("target", type=click.Path(dir_okay=False))
@click.option("--shards", type=click.IntRange(1), default=1, show_default=True, help="How many files to make.")
@click.option("--overwrite", is_flag=True, help="Replace files that exist.")
def convert(source: Source, target: str, shards: int, overwrite: bool, as_json: bool) -> None:
    """Save the rows in another format.

    TARGET is a path or URL that ends in .parquet, .arrow, .jsonl or .tfrecord; a further .gz, .zst, .bz2 or .xz
    compresses it. The format options describe PATH. Nothing is written unless every row is.
    """
    destination = destination_of(target, {})
    for name in shard_names(destination, shards):
        if name in destination.entries and not overwrite:
            raise FileExistsError(f"{destination.shown(name)} exists. Give --overwrite to replace it.")
    dataset = source.read()
    files = write(dataset, target, shards=shards)
    if as_json:
        show_json({"rows": len(dataset), "files": files})
    else:
        others = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
        say(f"Wrote {count(len(dataset), 'row')} to {files[0]}{others}.")
