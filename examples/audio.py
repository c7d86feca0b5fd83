"""Classify speech clips, in batches of at most 20 seconds. Each epoch decodes them anew, and masks them at random.

python examples/audio.py clips.csv

The file has the columns `label` and `path`: a sound file such as WAV or FLAC, relative to it. It needs `soundfile` and
`torch`.
"""

import sys
from pathlib import Path

import numpy as np
import soundfile
import torch

import feedline as fl

BANDS, HIGHEST_HZ = 80, 8000
listing = Path(sys.argv[1])


def timed(row):
    return {**row, "seconds": soundfile.info(listing.parent / row["path"]).duration}  # from the header alone


def spectrogram(row):
    samples, rate = soundfile.read(listing.parent / row["path"], dtype="float32", always_2d=True)
    window, hop = rate // 50, rate // 100
    frames = np.lib.stride_tricks.sliding_window_view(samples.mean(axis=1), window)[::hop] * np.hanning(window)
    spectrum = np.abs(np.fft.rfft(frames)) / hop
    edges = np.linspace(0, HIGHEST_HZ, BANDS + 1)[:, None]
    hertz = np.fft.rfftfreq(window, 1 / rate)
    bands = ((edges[:-1] < hertz) & (hertz <= edges[1:])) @ spectrum.T
    return {"features": np.log1p(160 * bands).astype(np.float32), "label": row["label"], "seconds": row["seconds"]}


def mask_time(row, rng):
    start = rng.integers(row["features"].shape[-1])
    row["features"][:, start : start + 5] = 0
    return row


clips = fl.read(listing).encode_labels("label").map(timed).cache()
train, valid = clips.split([0.8, 0.2], stratify="label")

# Features are (bands, frames). The loader gets the seconds from before the map, so it decodes nothing to plan an epoch.
options = {"max_tokens": 20.0, "pad": {"features": fl.Pad(axis=-1, lengths="frames")}, "output": "torch"}
augmented = train.map(spectrogram).random_map(mask_time)
loader = fl.DataLoader(augmented, bucket_by=train.column("seconds"), shuffle=True, **options)

torch.manual_seed(0)
model = torch.nn.Linear(BANDS, len(clips.classes["label"]))
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)


def scores(batch):
    return model(batch["features"].sum(-1) / batch["frames"][:, None])  # the mean over real frames: padding adds 0


for _ in range(10):
    for batch in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(scores(batch), batch["label"]).backward()
        optimizer.step()

held_out = fl.DataLoader(valid.map(spectrogram), bucket_by=valid.column("seconds"), **options)
right = sum(int((scores(batch).argmax(1) == batch["label"]).sum()) for batch in held_out)
print(f"accuracy {right / len(valid):.1%} on {len(valid)} held-out clips")
