"""Classify sound clips from spectrograms of (frames, 80), which are computed once and masked anew in each epoch.

python examples/audio.py clips.csv

The file has the columns `label` and `path`: a WAV file of 16 bits and one channel, relative to it. It needs `torch`.
"""

import sys
import wave
from pathlib import Path

import numpy as np
import torch

import feedline as fl

WINDOW, HOP, BANDS = 320, 160, 80
listing = Path(sys.argv[1])


def spectrogram(row):
    with wave.open(str(listing.parent / row["path"])) as clip:
        samples = np.frombuffer(clip.readframes(clip.getnframes()), "<i2") / 2**15
    frames = np.lib.stride_tricks.sliding_window_view(samples, WINDOW)[::HOP] * np.hanning(WINDOW)
    bands = np.abs(np.fft.rfft(frames))[:, 1:].reshape(len(frames), BANDS, -1).sum(axis=2)
    return {"features": np.log1p(bands).astype(np.float32), "label": row["label"]}


def mask_time(row, rng):
    start = rng.integers(len(row["features"]))
    row["features"][start : start + 5] = 0  # a row is a copy, so the cache is unchanged
    return row


clips = fl.read(listing).encode_labels("label").map(spectrogram).cache()
train, valid = clips.split([0.8, 0.2], stratify="label")

# Rows that a random transform makes cannot be measured ahead, so the loader is given their lengths.
options = {"max_tokens": 2000, "pad": {"features": fl.Pad(0, lengths="frames")}, "output": "torch"}
loader = fl.DataLoader(train.random_map(mask_time), bucket_by=train.column("features").lengths, shuffle=True, **options)

torch.manual_seed(0)
model = torch.nn.Linear(BANDS, len(clips.classes["label"]))
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)


def scores(batch):
    return model(batch["features"].sum(1) / batch["frames"][:, None])  # the mean over real frames: padding adds 0


for _ in range(10):
    for batch in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(scores(batch), batch["label"]).backward()
        optimizer.step()

held_out = fl.DataLoader(valid, bucket_by="features", **options)
right = sum(int((scores(batch).argmax(1) == batch["label"]).sum()) for batch in held_out)
print(f"accuracy {right / len(valid):.1%} on {len(valid)} held-out clips")
