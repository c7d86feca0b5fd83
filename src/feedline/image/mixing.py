"""Mixing the images of a batch with each other, and their labels likewise."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from feedline import arguments
from feedline.columns import memory
from feedline.columns.block import naming, no_such_column
from feedline.columns.collate import as_array, is_array_type
from feedline.columns.layout import Layout, Name, cells
from feedline.columns.memory import Array
from feedline.errors import DataError, blame, quoted
from feedline.image.step import one_number
from feedline.loader.batch_functions import BatchFunction


@dataclass(frozen=True)
class MixUpCutMix(BatchFunction):
    """A loader's `batch_fn` that gives each batch MixUp or CutMix, with equal chance, as torchvision's two do.

    Each image is mixed with the one before it, and the first with the last. The labels become float32 of the shape
    (batch, classes), which `cross_entropy` takes as they are. After CutMix they are weighted by the patch's true area.

    Args:
        image: The column of images, as floats: end their Pipeline with `Normalize`.
        label: The column of class numbers, or of a probability for each class.
        num_classes: How many classes there are.
        mixup_alpha: An image's own share is drawn from Beta(alpha, alpha). 0 turns MixUp off.
        cutmix_alpha: Likewise for CutMix.
        label_smoothing: The share of each label that is spread over all classes.
        layout: "CHW" or "HWC", as the Pipeline has it.

    >>> import feedline as fl
    >>> rows = {"image": np.zeros((8, 3, 32, 32), np.float32), "label": np.arange(8)}
    >>> batch = next(iter(fl.DataLoader(rows, 4, batch_fn=MixUpCutMix("image", "label", num_classes=10))))
    >>> batch["label"].shape, round(float(batch["label"].sum()), 3)
    ((4, 10), 4.0)
    """

    image: Name
    label: Name
    _: KW_ONLY
    num_classes: int
    mixup_alpha: float = 0.8
    cutmix_alpha: float = 1.0
    label_smoothing: float = 0
    layout: str = "CHW"

    _pads = False

    def __post_init__(self) -> None:
        arguments.column_names("image and label", (self.image, self.label))
        arguments.one_of("layout", self.layout, "CHW", "HWC")
        vars(self).update(
            num_classes=arguments.whole("num_classes", self.num_classes, least=1),
            mixup_alpha=one_number("mixup_alpha", self.mixup_alpha, 0),
            cutmix_alpha=one_number("cutmix_alpha", self.cutmix_alpha, 0),
            label_smoothing=one_number("label_smoothing", self.label_smoothing, 0, 1),
        )

    def __call__(self, batch: Any, rng: np.random.Generator) -> Any:
        if type(batch) is list:  # as PyTorch's collate makes of tuples
            return list(self(tuple(batch), rng))
        values = cells(batch)
        for name in self.image, self.label:
            if name not in values:
                raise DataError(f"MixUpCutMix: {no_such_column(name, values)}")
        with naming(self.image):
            images = self._images(values[self.image])
        with naming(self.label):
            labels = self._labels(values[self.label], len(images))
        share = 1.0
        if self.mixup_alpha and (not self.cutmix_alpha or rng.random() < 0.5):
            share = rng.beta(self.mixup_alpha, self.mixup_alpha)
            images = _mix_up(images, share)
        elif self.cutmix_alpha:
            images, share = self._cut_mix(images, rng)
        labels = _mix_up(labels, share)
        if self.label_smoothing:
            labels *= 1 - self.label_smoothing
            labels += self.label_smoothing / self.num_classes
        return Layout.of(batch).build(values | {self.image: images, self.label: labels})

    def _images(self, value: Any) -> Array:
        images = as_array(value) if is_array_type(type(value)) else None
        if images is None or images.ndim < 3 or images.dtype.kind != "f":
            raise DataError(
                f"MixUpCutMix takes a batch of images as floats, but found {_described(value)}. End their Pipeline "
                "with Normalize."
            )
        if images.ndim > 3 and self.cutmix_alpha:
            first, last = images.shape[-3], images.shape[-1]
            channels, side, other = (first, last, "HWC") if self.layout == "CHW" else (last, first, "CHW")
            if side in (1, 3, 4) and channels >= 8:
                raise DataError(
                    f'MixUpCutMix has layout="{self.layout}", but images of the shape {images.shape[-3:]} look like '
                    f'"{other}", so CutMix would cut across their channels. Give it and the Pipeline the same layout.'
                )
        return images

    def _labels(self, value: Any, count: int) -> Array:
        """A probability for each class."""
        labels = as_array(value) if is_array_type(type(value)) else np.zeros(())
        if labels.shape == (count, self.num_classes) and labels.dtype.kind in "biuf":
            return labels.astype(np.float32)
        if labels.shape != (count,) or labels.dtype.kind not in "biu":
            raise DataError(
                f"MixUpCutMix takes an integer, or {self.num_classes} probabilities, for each of the {count} images, "
                f"but found {_described(value)}. Turn the names of classes into numbers with encode_labels."
            )
        if (wrong := (labels < 0) | (labels >= self.num_classes)).any():
            problem = (
                f"found the class {labels[wrong][0]}, but with num_classes={self.num_classes} they run from 0 to "
                f"{self.num_classes - 1}. Correct num_classes, or leave such rows out with filter."
            )
            raise blame(DataError(problem), int(wrong.argmax()))
        spread = np.zeros((count, self.num_classes), np.float32)
        spread[np.arange(count), labels.astype(np.int64)] = 1
        return spread

    def _cut_mix(self, images: Array, rng: np.random.Generator) -> tuple[Array, float]:
        """The mixed images, and the share of its own pixels that each has kept."""
        channels = (slice(None),) * (self.layout == "HWC" and images.ndim > 3)
        height, width = images.shape[-2 - len(channels) :][:2]
        reach = math.sqrt(1 - rng.beta(self.cutmix_alpha, self.cutmix_alpha)) / 2
        spans, covered = [], 1.0
        for side in height, width:
            middle, half = int(rng.integers(side)), int(reach * side)
            spans.append(slice(max(middle - half, 0), min(middle + half, side)))
            covered *= (spans[-1].stop - spans[-1].start) / side
        out = memory.empty(images.shape, images.dtype)
        out[...] = images
        patch: Any = ..., *spans, *channels
        patches, pasted = images[patch], out[patch]
        pasted[1:], pasted[:1] = patches[:-1], patches[-1:]
        return out, 1 - covered


def _mix_up(values: Array, share: float) -> Array:
    from feedline.kernels.image.overlays import mix_up

    number = np.float32 if values.itemsize <= 4 else np.float64
    rows = np.ascontiguousarray(values, number).reshape(len(values), math.prod(values.shape[1:]))
    out = memory.empty(rows.shape, number)
    mix_up(rows, number(share), number(1 - share), out)
    return out.reshape(values.shape).astype(values.dtype, copy=False)


def _described(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if is_array_type(type(value)) else quoted(value)
