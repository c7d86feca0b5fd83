"""Seeded tables with a column "row" that numbers them, as Parquet, Arrow, CSV or JSONL."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.digest import MismatchError


def numbers(rows: int, columns: int) -> pa.Table:
    values = np.random.default_rng(0).integers(0, 1000, (columns - 1, rows))
    return pa.table({"row": np.arange(rows), **{f"c{number}": column for number, column in enumerate(values)}})


def texts(rows: int) -> pa.Table:
    """About 100 bytes a row, which do not compress."""
    letters = np.random.default_rng(0).integers(ord("a"), ord("z") + 1, (rows, 88), np.uint8)
    return pa.table({"row": np.arange(rows), "text": pa.array(letters.view("S88").ravel()).cast(pa.string())})


def save(table: pa.Table, path: Path, group_rows: int = 1 << 16) -> Path:
    """In the format that the suffix names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(table, path, row_group_size=group_rows)
    elif path.suffix == ".arrow":
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, group_rows)
    elif path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)
    else:
        with path.open("w") as file:
            for batch in table.to_batches(1024):
                file.writelines(f"{json.dumps(row)}\n" for row in batch.to_pylist())
    return path


def check_rows(count: int, total: int, rows: int) -> None:
    """`count` and `total` are the number and the sum of the values of "row" that an epoch held."""
    if (count, total) != (rows, rows * (rows - 1) // 2):
        raise MismatchError(f"an epoch of {rows} rows held {count}, or some of them twice")
