"""Make DINO's ten views of each photo, and train a student to agree with its teacher across them.

python examples/dino_views.py photos/ [--steps 20]

The folder holds images, with or without folders for classes. It needs PyTorch and the `image` extra.
"""

import argparse
import copy

import torch
from torch import nn

import feedline as fl
from feedline.image import (
    ColorJitter,
    Decode,
    GaussianBlur,
    Normalize,
    Pipeline,
    RandomApply,
    RandomFlip,
    RandomGrayscale,
    RandomResizedCrop,
    RandomSolarize,
    Views,
)

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder")
parser.add_argument("--steps", type=int, default=20)
arguments = parser.parse_args()


def view(size, scale, blur):
    colours = RandomApply([ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8), RandomGrayscale(0.2)
    crop = RandomResizedCrop(size, scale, interpolation="bicubic")
    return [crop, RandomFlip(), *colours, RandomApply([GaussianBlur(9)], p=blur)]


views = Views(
    first=view(224, (0.4, 1), blur=1),
    second=[*view(224, (0.4, 1), blur=0.1), RandomSolarize(128, p=0.2)],
    near=(8, view(96, (0.05, 0.4), blur=0.5)),
)
normalize = Normalize(mean=(123.7, 116.3, 103.5), std=(58.4, 57.1, 57.4))
photos = fl.read(arguments.folder, fl.ImageFolder()).map(Pipeline("image", Decode(), views, normalize, layout="CHW"))
loader = fl.DataLoader(photos, 8, shuffle=True, steps=arguments.steps, output="torch")

torch.manual_seed(0)
student = nn.Sequential(nn.Conv2d(3, 32, 16, 16), nn.GELU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 64))
teacher, centre = copy.deepcopy(student).requires_grad_(False), torch.zeros(64)
optimizer = torch.optim.AdamW(student.parameters(), 1e-3)

for step, batch in enumerate(loader):
    wide, near = torch.stack([batch["first"], batch["second"]], 1), batch["near"]
    taught = teacher(wide.flatten(0, 1)).unflatten(0, (-1, 2))
    learnt = torch.cat([student(each.flatten(0, 1)).unflatten(0, each.shape[:2]) for each in (wide, near)], 1)
    # The cross-entropy of each of the teacher's 2 views with each of the student's 10, but for the very same view.
    pairs = -((taught - centre) / 0.04).softmax(2) @ (learnt / 0.1).log_softmax(2).mT
    loss = pairs[:, ~torch.eye(2, 10, dtype=torch.bool)].mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    centre.lerp_(taught.mean((0, 1)), 0.1)
    for slow, quick in zip(teacher.parameters(), student.parameters(), strict=True):
        slow.lerp_(quick.detach(), 0.004)
    print(f"step {step}: loss {loss.item():.3f}")

print(", ".join(f"{name} {tuple(batch[name].shape)}" for name in ("first", "second", "near")))
