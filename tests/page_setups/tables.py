from pathlib import Path

import numpy as np

import feedline as fl

rng = np.random.default_rng(0)
clicks = {
    "price": rng.lognormal(size=600),
    "age": [None if age < 25 else age for age in rng.integers(18, 70, 600).tolist()],
    "site": [f"site-{number}" for number in rng.zipf(1.5, 600)],
    "device": rng.choice(["phone", "desktop"], 600).tolist(),
    "clicked": rng.integers(0, 2, 600),
    "user": rng.integers(0, 10**9, 600),
}
fl.write(fl.as_dataset(clicks), "clicks.parquet")

days = np.arange("2024-01-01", "2025-01-01", dtype="datetime64[D]")
lines = [f"{shop},{day},{rng.poisson(20)},{rng.integers(3, 6)}\n" for day in days for shop in ("north", "south")]
Path("sales.csv").write_text("shop,day,sold,price\n" + "".join(lines))
