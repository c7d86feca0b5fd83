import os
from pathlib import Path

import feedline as fl

os.environ |= {"RAY_ADDRESS": "", "RAY_TMPDIR": str(Path.cwd())}  # so that no cluster of this machine's is joined
fl.write({"samples": [[0.5] * 8] * 200}, "clips.parquet")


def decode_and_augment(row, rng):
    return {"samples": row["samples"] * rng.uniform(0.5, 2)}
