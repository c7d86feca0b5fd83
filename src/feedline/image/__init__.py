"""Decoding, augmenting and showing images: `ds.map(Pipeline("image", Decode(), Resize((224, 224))))`."""

from feedline.image.decode import Decode, DecodeRaw
from feedline.image.grid import show
from feedline.image.pipeline import Pipeline
from feedline.image.steps.colour import Normalize
from feedline.image.steps.geometry import CenterCrop, CropOrPad, RandomCrop, RandomFlip, RandomResizedCrop, Resize

__all__ = [
    "CenterCrop",
    "CropOrPad",
    "Decode",
    "DecodeRaw",
    "Normalize",
    "Pipeline",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
    "show",
]
