"""Fit y = 3x + 1 to a CSV file that is streamed anew each epoch, in constant memory.

python examples/line_fit.py
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import feedline as fl


@dataclass
class Sample:
    """Names and types the columns of a file that has no header. Rows and batches are still dicts."""

    x: float
    y: float


with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "line.csv")
    xs = np.linspace(0, 2, 201)
    np.savetxt(path, np.column_stack([xs, 3 * xs + 1]), fmt="%.2f", delimiter=",")

    samples = fl.stream(path, fl.CSV(schema=Sample))
    loader = fl.DataLoader(samples, batch_size=16, shuffle=True, drop_last=True)
    print("batch sizes:", [len(batch["x"]) for batch in loader])

    slope, intercept, rate = 0.0, 0.0, 0.1
    for _ in range(20):
        for batch in loader:
            error = slope * batch["x"] + intercept - batch["y"]
            slope -= rate * 2 * np.mean(error * batch["x"])
            intercept -= rate * 2 * np.mean(error)

print(f"y = {slope:.4f} x + {intercept:.4f}")
