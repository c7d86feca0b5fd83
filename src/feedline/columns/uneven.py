"""A column of images that need not have one size."""

import numpy as np

from feedline.columns import memory
from feedline.columns.memory import Array
from feedline.errors import DataError


class Uneven(list[Array]):
    """An array for each row. Rows can show them as they are, but a batch only those of one shape."""

    def stacked(self) -> Array:
        first = self[0]
        for image in self:
            if (image.shape, image.dtype) != (first.shape, first.dtype):
                # No row is blamed: the images are sound, so on_error="skip" must not drop them.
                raise DataError(
                    f"a batch needs images of one size, but found {first.dtype}{list(first.shape)} beside "
                    f"{image.dtype}{list(image.shape)}. End the Pipeline with a step that sets the size, such as "
                    "Resize((224, 224)), CenterCrop or CropOrPad, or batch them yourself with collate_fn."
                )
        return np.stack(self, out=memory.empty((len(self), *first.shape), first.dtype))
