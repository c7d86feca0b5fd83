"""Train a click model with an embedding for each category, streamed from Parquet, and serve one request.

python examples/clicks.py

It makes up a log in which a click depends on the site, the ad and the user's earlier visits.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import torch

import feedline as fl

COUNTS, CATEGORIES, HASHED = ["visits", "seconds"], ["site", "device"], ["ad"]
BUCKETS, WIDTH = 4096, 8


def made_up_log(rows: int) -> fl.Dataset:
    rng = np.random.default_rng(0)
    site, ad, visits = rng.zipf(1.3, rows) % 5000, rng.integers(0, 100, rows), rng.geometric(0.2, rows)
    odds = rng.normal(size=5000)[site] * 1.5 + rng.normal(size=100)[ad] + np.log(visits) - 2
    columns = {
        "click": rng.logistic(size=rows) < odds,
        "visits": np.ma.masked_where(rng.random(rows) < 0.1, visits),
        "seconds": rng.lognormal(3, 1, rows),
        "site": [f"site-{number}.example" for number in site],
        "device": rng.choice(["phone", "tablet", "desktop"], rows),
        "ad": 10**9 + ad,
    }
    return fl.as_dataset(columns)


def with_logarithms(rows):
    rows = rows.cast(dict.fromkeys(COUNTS, "float32"))  # gaps become NaN
    return rows.map_batches(lambda batch: {name: np.log1p(batch[name]) for name in COUNTS}, columns=COUNTS)


def encoded(rows, fitted):
    """The same steps for training, validation and serving."""
    rows = rows.encode_labels(CATEGORIES, fitted["classes"], unknown="<unk>").hash_labels(HASHED, BUCKETS)
    rows = with_logarithms(rows.stack("ids", CATEGORIES + HASHED, "int64"))
    return rows.standardize(COUNTS, fitted["moments"]).fill_missing(dict.fromkeys(COUNTS, 0)).stack("x", COUNTS)


class ClickModel(torch.nn.Module):
    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        self.embeddings = torch.nn.ModuleList(torch.nn.Embedding(size, WIDTH) for size in sizes)
        self.top = torch.nn.Sequential(
            torch.nn.Linear(len(COUNTS) + WIDTH * len(sizes), 32), torch.nn.ReLU(), torch.nn.Linear(32, 1)
        )

    def forward(self, batch):
        vectors = [embedding(ids) for embedding, ids in zip(self.embeddings, batch["ids"].T, strict=True)]
        return self.top(torch.cat([batch["x"], *vectors], 1)).squeeze(1)


train, valid = made_up_log(40_000).split([0.9, 0.1])
fit = with_logarithms(train).standardize(COUNTS).encode_labels(CATEGORIES, min_freq=10, unknown="<unk>")
saved = json.dumps({"moments": fit.moments, "classes": fit.classes})  # to keep beside the model's weights
fitted = json.loads(saved)

torch.manual_seed(0)
torch.set_num_threads(1)  # the model is too small to gain from more
model = ClickModel([len(fitted["classes"][name]) for name in CATEGORIES] + [BUCKETS] * len(HASHED))
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
loss_of = torch.nn.functional.binary_cross_entropy_with_logits

with tempfile.TemporaryDirectory() as folder:
    fl.write(train, path := Path(folder, "train.parquet"))
    loader = fl.DataLoader(encoded(fl.stream(path), fitted), 512, shuffle=True, output="torch")
    for _ in range(3):
        for batch in loader:
            optimizer.zero_grad()
            loss_of(model(batch), batch["click"].float()).backward()
            optimizer.step()

with torch.no_grad():
    (batch,) = fl.DataLoader(encoded(valid, fitted), len(valid), output="torch")
    clicks = batch["click"].float()
    guess = loss_of(clicks.mean().logit().expand_as(clicks), clicks)
    print(f"log loss {loss_of(model(batch), clicks):.3f} on held-out rows; the click rate alone gives {guess:.3f}")

    request = {"visits": None, "seconds": 12.0, "site": "never-seen.example", "device": "phone", "ad": "1000000007"}
    (batch,) = fl.DataLoader(encoded(fl.as_dataset([request]), fitted), 1, output="torch")
    print(f"chance of a click on an unseen site: {model(batch).sigmoid().item():.2f}")
