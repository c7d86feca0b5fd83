import matplotlib
import numpy as np
import pytest
import torch
from matplotlib import pyplot
from PIL import Image

from feedline.image import show
from tests.image.pictures import noise

matplotlib.use("agg")

IMAGES = np.stack([noise(np.random.default_rng(n), 20, 30) for n in range(3)])
NORMALISED = ((IMAGES - np.array([124, 116, 104])) / np.array([58, 30, 90])).astype(np.float32)


@pytest.fixture
def shown(monkeypatch):
    """The axes of the figure that went to the screen."""
    axes = []
    monkeypatch.setattr(pyplot, "show", lambda: axes.extend(pyplot.gcf().axes))
    yield axes
    pyplot.close("all")


@pytest.mark.parametrize(
    "images",
    [IMAGES, IMAGES / 255, IMAGES.astype(np.float32), NORMALISED, torch.from_numpy(NORMALISED).permute(0, 3, 1, 2)],
    ids=["uint8", "0 to 1", "0 to 255", "normalised", "torch, channels first"],
)
def test_each_form_of_a_batch_shows_the_same_pictures(shown, images):
    show(images, torch.tensor([7, 8, 9]))
    assert [axes.get_title() for axes in shown] == ["7", "8", "9"]
    np.testing.assert_allclose([axes.images[0].get_array() for axes in shown], IMAGES / 255, atol=1e-5)


def test_one_image_grey_ones_and_many_sizes_are_shown(shown):
    show(IMAGES[0])
    show(IMAGES[..., 0])
    show([IMAGES[0, :9], IMAGES[1, :, :, :1]])
    assert [axes.images[0].get_array().shape for axes in shown] == [(20, 30, 3)] * 4 + [(9, 30, 3), (20, 30, 3)]


def test_a_file_holds_the_grid_and_labels_stay_text(tmp_path):
    colours = np.eye(3, dtype=np.uint8) * 255
    show(np.broadcast_to(colours[:, None, None], (3, 8, 8, 3)), [r"$\nope$", b"bytes", 3], tmp_path / "grid.png")
    picture = np.asarray(Image.open(tmp_path / "grid.png").convert("RGB"))
    assert all((picture == colour).all(axis=2).mean() > 0.1 for colour in colours)
    assert not pyplot.get_fignums()


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (IMAGES, ["a"], "3 images and 1 labels"),
        ({"image": IMAGES}, None, r'batch\["image"\]'),
        ([b"\xff\xd8"], None, "Decode the images first"),
        (np.zeros((2, 8, 8, 7)), None, "1, 3 or 4 channels"),
        ([], None, "no images"),
    ],
)
def test_what_cannot_be_shown_is_named(images, labels, message):
    with pytest.raises((TypeError, ValueError), match=message):
        show(images, labels)
