"""Fit a logistic regression in JAX to a table with missing values, in batches of one shape, so that it compiles once.

python examples/jax_table.py table.csv

The last column is the class, and the others are numbers or booleans.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np

import feedline as fl

table = fl.read(sys.argv[1])
*features, target = table.columns
rows = table.stack("x", features).encode_labels(target)  # in a matrix of floats, every missing value is NaN
train, valid = rows.split([0.8, 0.2], stratify=target)
known = train.column("x")
mean, spread = np.nanmean(known, axis=0), np.nanstd(known, axis=0) + 1e-6


def logits(weights, x):
    """A missing value counts as the mean, and the model is told that it was missing."""
    inputs = [jnp.nan_to_num((x - mean) / spread), jnp.isnan(x), jnp.ones((len(x), 1))]
    return jnp.concatenate(inputs, axis=1) @ weights


def loss(weights, batch):
    scores = jax.nn.log_softmax(logits(weights, batch["x"]))
    return -jnp.mean(jnp.take_along_axis(scores, batch[target][:, None], axis=1)[:, 0], where=batch["real"])


@jax.jit
def step(weights, batch):
    print(f"compiling for {batch['x'].dtype} {batch['x'].shape}")
    return weights - 0.5 * jax.grad(loss)(weights, batch)


# The last batch is filled with repeats, on which "real" is False: so no row is dropped, and none counts twice.
options = {"batch_size": 64, "fill_last": "real", "output": "jax"}
weights = jnp.zeros((2 * len(features) + 1, len(rows.classes[target])))
loader = fl.DataLoader(train, shuffle=True, **options)
for _ in range(20):
    for batch in loader:
        weights = step(weights, batch)

right = total = 0
for batch in fl.DataLoader(valid, **options):
    right += int(jnp.sum(logits(weights, batch["x"]).argmax(axis=1) == batch[target], where=batch["real"]))
    total += int(batch["real"].sum())
print(f"accuracy {right / total:.1%} on {total} held-out rows; {np.isnan(known).mean():.0%} of the values were missing")
