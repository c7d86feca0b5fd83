"""Affine maps, as a 2 x 3 matrix for each image that acts on (x, y, 1), with the middle of the image as the origin."""

import numpy as np
from numpy.typing import ArrayLike

from feedline.columns.memory import Array

IDENTITY = np.eye(2, 3)


def affine(
    count: int,
    angle: ArrayLike = 0,
    translate: ArrayLike = 0,
    scale: ArrayLike = 1,
    shear: ArrayLike = 0,
    centre: ArrayLike = 0,
) -> Array:
    """Where `count` images' points go under torchvision's `affine`. Each argument is for all images, or for each.

    They are sheared, turned clockwise and scaled about `centre`, and then moved. Angles are in degrees. `translate`,
    `shear` and `centre` are pairs (x, y).
    """
    slant = np.tan(np.radians(np.broadcast_to(shear, (count, 2))))
    turn = np.radians(np.broadcast_to(angle, count))
    # As complex numbers, the images of the two axes.
    rotation = np.exp(1j * turn) * np.asarray(scale)
    across = rotation * (1 - 1j * slant[:, 1])
    down = rotation * 1j - across * slant[:, 0]
    matrices = np.empty((count, 2, 3))
    for axis, image in enumerate((across, down)):
        matrices[:, 0, axis], matrices[:, 1, axis] = image.real, image.imag
    pivot = np.broadcast_to(centre, (count, 2))
    matrices[:, :, 2] = pivot + np.asarray(translate) - (matrices[:, :, :2] * pivot[:, None]).sum(axis=2)
    return matrices


def inverted(matrices: Array) -> Array:
    a, b, x, c, d, y = matrices.reshape(-1, 6).T
    adjugate = np.stack([d, -b, b * y - d * x, -c, a, c * x - a * y], axis=1).reshape(-1, 2, 3)
    with np.errstate(all="ignore"):  # a shear of 90 degrees flattens the image
        inverse: Array = np.nan_to_num(adjugate / (a * d - b * c)[:, None, None])
    return inverse


def from_corner(matrices: Array, before: Array, after: Array) -> Array:
    """The same maps with the top left corner as the origin, from images of the sizes `before` to those `after`."""
    moved = matrices.copy()
    moved[:, :, 2] += after[:, ::-1] / 2 - (matrices[:, :, :2] * before[:, None, ::-1]).sum(axis=2) / 2
    return moved


def hulls(matrices: Array, boxes: Array) -> Array:
    """The least boxes (x1, y1, x2, y2) that hold these, each after its own map."""
    first, second = matrices[:, :, :2] * boxes[:, None, :2], matrices[:, :, :2] * boxes[:, None, 2:]
    edges = [edge(first, second).sum(axis=2) + matrices[:, :, 2] for edge in (np.minimum, np.maximum)]
    return np.concatenate(edges, axis=1)
