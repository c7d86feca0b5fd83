"""The part of a plan that changes the values of pixels: colour, sharpness and blur."""

from dataclasses import replace
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from feedline.columns.memory import Array
from feedline.errors import DataError
from feedline.image.draft import Draft
from feedline.image.stage import Stage

# In the order of the kernel's numbers. SOLARIZE takes the first level to invert, and POSTERIZE the bits to keep.
Change = IntEnum(
    "Change", "NOTHING BRIGHTNESS CONTRAST SATURATION HUE SOLARIZE POSTERIZE AUTOCONTRAST EQUALIZE", start=0
)

FAINT = 2.0**-14  # a weight below this moves a uint8 pixel by under a sixtieth of a level
FAINT_IN_FLOATS = 2.0**-40


class Colours(Draft):
    @property
    def is_uint8(self) -> bool:
        """False for a list of no images, whose type is not known."""
        return self._dtype == np.uint8 and (len(self.chosen) > 0 or self._channels is not None)

    def require_colours(self, step: str) -> None:
        """Of every row, chosen or not, so that the same images fail in every epoch."""
        if self._dtype != np.uint8:
            raise DataError(
                f"{step} takes uint8 pixels, whose white is 255, but these are {self._dtype}, whose white could be any "
                "value. Scale them to uint8 first, or change their colours with Apply."
            )
        problem = f'{step} takes one channel or three. Keep three, as Decode(mode="RGB") does'
        if self._channels not in (None, 1, 3):
            raise DataError(f"the images have {self._channels} channels, but {problem}.")
        channels = self._frame.source[:, 2]
        self._refuse((channels != 1) & (channels != 3), self._frame.shapes, problem)

    def recolour(self, changes: ArrayLike, amounts: ArrayLike) -> None:
        """Give each image its row of `Change`s in turn. Calls in a row share a stage. It needs `require_colours`."""
        from feedline.kernels.image.colour import recolour

        changes = np.where(self.chosen[:, None], changes, Change.NOTHING)
        if not changes.any():
            return
        pairs = np.empty((len(changes), 2 * changes.shape[1]))
        pairs[:, ::2], pairs[:, 1::2] = changes, amounts
        shapes = self._whole_images()
        if self._stages and (last := self._stages[-1]).kernel is recolour:
            self._stages[-1] = replace(last, table=np.hstack([last.table, pairs]))
        else:
            table = np.column_stack([shapes[:, 0] * shapes[:, 1], shapes[:, 2], pairs])
            self._stages.append(Stage(shapes, self._dtype, recolour, table, (np.empty(3 * 256, np.int32),)))

    def sharpen(self, factors: Array) -> None:
        """A factor of 1 changes nothing. It needs `require_colours`."""
        from feedline.kernels.image.colour import sharpen

        factors = np.where(self.chosen, factors, 1.0)
        if (factors != 1).any():
            shapes = self._whole_images()
            self._stages.append(Stage(shapes, self._dtype, sharpen, np.column_stack([shapes, factors]), ()))

    def blur(self, size: tuple[int, int], sigmas: Array) -> None:
        """With a Gaussian that is cut off at this height and width."""
        from feedline.kernels.image.colour import blur

        if not self.chosen.any():
            return
        shapes = self._whole_images()
        reach = np.array(size) // 2
        distances = np.arange(min(reach.max(), int(8 * sigmas.max())) + 1)
        bell = np.exp(-0.5 * (distances / sigmas[:, None]) ** 2)
        bell[bell < (FAINT if self._dtype == np.uint8 else FAINT_IN_FLOATS)] = 0
        bell[~self.chosen, 1:] = 0
        weights = bell[:, None] * (distances <= reach[:, None])
        # A running sum, since `sum` would round by the count of zeros at the end, which depends on the other rows.
        weights /= 2 * weights.cumsum(axis=2)[..., -1:] - 1
        table = np.column_stack([shapes, np.count_nonzero(weights, axis=2) - 1, weights.reshape(len(shapes), -1)])
        longest = ((shapes[:, 1] + 2 * len(distances)) * shapes[:, 2]).max()
        room = np.empty(longest, np.promote_types(self._dtype, np.float32))
        self._stages.append(Stage(shapes, self._dtype, blur, table, (room,)))

    def _whole_images(self) -> Array:
        """The shapes for a stage that keeps them, and so leaves the Frame as it finds it."""
        self._settle()
        return self._frame.source
