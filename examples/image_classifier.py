"""Train a classifier with ImageNet's whole recipe: crops, flips, RandAugment, erasing, and MixUp or CutMix.

python examples/image_classifier.py photos/ [--size 224] [--epochs 10]

The folder has a folder of images for each class. It needs PyTorch and the `image` extra.
"""

import argparse

import torch
from torch import nn

import feedline as fl
from feedline.image import (
    CenterCrop,
    Decode,
    MixUpCutMix,
    Normalize,
    Pipeline,
    RandAugment,
    RandomErasing,
    RandomFlip,
    RandomResizedCrop,
    Resize,
)

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder")
parser.add_argument("--size", type=int, default=224)
parser.add_argument("--epochs", type=int, default=10)
arguments = parser.parse_args()

photos = fl.read(arguments.folder, fl.ImageFolder())
classes = len(photos.classes["label"])
train, valid = photos.split([0.8, 0.2], stratify="label")

size, normalize = arguments.size, Normalize(mean=(123.7, 116.3, 103.5), std=(58.4, 57.1, 57.4))
recipe = RandomResizedCrop(size), RandomFlip(), RandAugment(), normalize, RandomErasing(0.25, value="random")
train = train.map(Pipeline("image", Decode(), *recipe, layout="CHW"))
valid = valid.map(Pipeline("image", Decode(), Resize(size * 8 // 7), CenterCrop(size), normalize, layout="CHW"))
mix = MixUpCutMix("image", "label", num_classes=classes, label_smoothing=0.1)
loader = fl.DataLoader(train, 16, shuffle=True, batch_fn=mix, output="torch")

torch.manual_seed(0)
layers = nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
model = nn.Sequential(*layers, nn.Linear(32, classes))  # put your own here
optimizer = torch.optim.AdamW(model.parameters(), 3e-3)

for epoch in range(arguments.epochs):
    total = 0.0
    for batch in loader:
        loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"])  # labels are probabilities
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(f"epoch {epoch}: loss {total / len(loader):.3f}")

with torch.no_grad():
    held_out = fl.DataLoader(valid, 64, output="torch")
    right = sum(int((model(batch["image"]).argmax(1) == batch["label"]).sum()) for batch in held_out)
print(f"accuracy {right / len(valid):.0%} on {len(valid)} held-out images")
