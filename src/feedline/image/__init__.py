"""Decoding, augmenting and showing images: `ds.map(Pipeline("image", Decode(), Resize((224, 224))))`."""

from feedline.image.crops import CenterCrop, CropOrPad, RandomCrop, RandomFlip
from feedline.image.decode import Decode
from feedline.image.grid import show
from feedline.image.normalize import Normalize
from feedline.image.pipeline import Pipeline
from feedline.image.raw import DecodeRaw
from feedline.image.resizes import RandomResizedCrop, Resize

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
