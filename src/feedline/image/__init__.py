"""Decoding, augmenting and showing images: `ds.map(Pipeline("image", Decode(), Resize((224, 224))))`."""

from feedline.image.decode import Decode, DecodeRaw
from feedline.image.grid import show
from feedline.image.mixing import MixUpCutMix
from feedline.image.pipeline import Pipeline
from feedline.image.steps.apply import Apply
from feedline.image.steps.choices import RandomApply, RandomChoice
from feedline.image.steps.colour import ColorJitter, GaussianBlur, Normalize, RandomGrayscale, RandomSolarize
from feedline.image.steps.erasing import RandomErasing
from feedline.image.steps.geometry import (
    CenterCrop,
    CropOrPad,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from feedline.image.steps.policies import RandAugment, TrivialAugmentWide
from feedline.image.steps.scales import RandomShortestSize, ScaleJitter
from feedline.image.steps.views import Views
from feedline.image.steps.warps import RandomAffine, RandomRotation

__all__ = [
    "Apply",
    "CenterCrop",
    "ColorJitter",
    "CropOrPad",
    "Decode",
    "DecodeRaw",
    "GaussianBlur",
    "MixUpCutMix",
    "Normalize",
    "Pipeline",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomFlip",
    "RandomGrayscale",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "ScaleJitter",
    "TrivialAugmentWide",
    "Views",
    "show",
]
