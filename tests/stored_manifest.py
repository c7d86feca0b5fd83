"""The sample of a manifest: a folder for each kind of cut, with its files, its `_feedline` and their digests."""

import json
import shutil

from click.testing import CliRunner

import feedline as fl
from feedline.cli.main import feedline
from tests.formats.pieces.cutting import KINDS, saved

COUNTS = [70, 0, 5]
SAMPLED = ["plain.jsonl", "packed.jsonl.gz", "quoted.csv", "a.parquet", "file.arrow", "stream.arrow", "megatron.bin"]


def digests(folder, kind):
    stream = fl.stream(folder / kind, KINDS[kind][1])
    return [stream._pieces(counted, None).digest for counted in (False, True)]


def write_sample(folder):
    for kind in SAMPLED:
        saved(folder / kind, kind, COUNTS)
        format = ["--format", "Tokens"] if KINDS[kind][1] else []
        if CliRunner().invoke(feedline, ["index", str(folder / kind), *format]).exit_code:
            shutil.rmtree(folder)
            raise SystemExit(f"feedline index has failed for {kind}")
    (folder / "digests.json").write_text(json.dumps({kind: digests(folder, kind) for kind in SAMPLED}, indent=1) + "\n")
