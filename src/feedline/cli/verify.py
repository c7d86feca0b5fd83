"""`feedline verify`."""

import warnings
from collections import deque

import click

from feedline.cli.records import good_blocks, image_columns
from feedline.cli.source import Source, with_source
from feedline.cli.terminal import command, count, error_json, say, show_json
from feedline.data.dataset import Dataset
from feedline.errors import DataError


@command
@with_source
def verify(source: Source, as_json: bool) -> None:
    """Read every record, and list the bad ones.

    Images are decoded too. The exit status is 1 if any record is bad.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* records (is|are) bad")
        dataset = _decoding_images(source.read())
    bad: list[DataError] = []
    deque(good_blocks(dataset, "verifying", bad.append), maxlen=0)
    if as_json:
        show_json({"rows": len(dataset), "errors": [error_json(error) for error in bad]})
    else:
        for error in bad:
            say(str(error))
        say(f"{count(len(dataset), 'record')}, {f'{len(bad):,} bad' if bad else 'all good'}.")
    if bad:
        raise click.exceptions.Exit(1)


def _decoding_images(dataset: Dataset) -> Dataset:
    for column in image_columns(dataset):
        try:
            from feedline.image import CropOrPad, Decode, Pipeline

            # Cut down to one pixel, so that images of any sizes make a small block.
            dataset = dataset.map(Pipeline(str(column), Decode(), CropOrPad(1, 1)))
        except ImportError:
            warnings.warn('images are not decoded, since the "image" extra of feedline is not installed.', stacklevel=1)
    return dataset
