"""Forecast the next half day of demand in several shops from their last two days, and beat "the same as yesterday".

python examples/forecast.py
"""

import tempfile
from pathlib import Path

import numpy as np
import torch

import feedline as fl

SHOPS, HOURS, PAST, FUTURE = 8, 24 * 60, 48, 12


def write_log(path: Path) -> None:
    """Made-up demand with a daily rhythm, logged hour by hour for all shops, as such files are."""
    rng = np.random.default_rng(0)
    hour, shop = np.divmod(np.arange(HOURS * SHOPS), SHOPS)
    warmth = 15 + 8 * np.sin(hour / 50)
    demand = 20 + 5 * shop + warmth + 15 * np.sin(2 * np.pi * (hour + shop) / 24) + rng.normal(0, 3, len(hour))
    time = np.datetime64("2024-01-01T00:00:00") + hour * np.timedelta64(1, "h")
    fl.write({"shop": [f"shop-{n}" for n in shop], "time": time, "demand": demand, "warmth": warmth}, path)


def windows_of(rows: fl.Dataset, moments: dict) -> fl.Dataset:
    # Before windows, stack makes each step a vector, and cache spares the arithmetic for each window that a step is in.
    steps = rows.standardize(list(moments), moments).stack("x", ["demand", "warmth"]).cache()
    return steps.windows(PAST + FUTURE, by="shop", order="time").keep("x")


with tempfile.TemporaryDirectory() as folder:
    write_log(Path(folder, "demand.parquet"))
    log = fl.read(Path(folder, "demand.parquet"))

    # Cut by time first, and fit the scales on the past alone: nothing of the last days reaches training.
    is_past = log.column("time") < np.datetime64("2024-02-18")
    moments = log.select(is_past).standardize(["demand", "warmth"]).moments
    train, valid = windows_of(log.select(is_past), moments), windows_of(log.select(~is_past), moments)

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(2 * PAST, FUTURE))
optimizer = torch.optim.Adam(model.parameters(), 0.005)
loader = fl.DataLoader(train, 128, shuffle=True, output="torch")
for _ in range(5):
    for batch in loader:
        past, future = batch["x"][:, :PAST], batch["x"][:, PAST:, 0]
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(past), future).backward()
        optimizer.step()

x = torch.from_numpy(valid.column("x"))
with torch.no_grad():
    forecasts = {"model": model(x[:, :PAST]), "same as yesterday": x[:, PAST - 24 : PAST - 24 + FUTURE, 0]}
print(f"{len(train):,} windows to train on, and {len(valid):,} from later days")
for name, forecast in forecasts.items():
    print(f"{name}: off by {(forecast - x[:, PAST:, 0]).abs().mean() * moments['demand'][1]:.2f} on average")
