"""Serve augmented photos so that each class comes equally often, however rare it is in the folder.

python examples/balanced_images.py photos/

The folder has a folder of images for each class. It needs the `image` extra.
"""

import sys

import numpy as np

import feedline as fl
from feedline.image import Decode, Normalize, Pipeline, RandomFlip, RandomResizedCrop

photos = fl.read(sys.argv[1], fl.ImageFolder())
labels = photos.column("label")  # opens no image
counts = np.bincount(labels)

normalize = Normalize(mean=(123.7, 116.3, 103.5), std=(58.4, 57.1, 57.4))
augmented = photos.map(Pipeline("image", Decode(), RandomResizedCrop(224), RandomFlip(), normalize, layout="CHW"))
loader = fl.DataLoader(augmented, batch_size=32, weights=1 / counts[labels], steps=20)

served = np.zeros_like(counts)
for batch in loader:
    served += np.bincount(batch["label"], minlength=len(counts))

print(f"{len(loader)} batches of {batch['image'].dtype} {batch['image'].shape}")
for name, held, given in zip(photos.classes["label"], counts / counts.sum(), served / served.sum(), strict=True):
    print(f"{name}: {held:.0%} of the files, {given:.0%} of the rows served")
