import base64
import io
import itertools
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
import torch
from matplotlib import pyplot
from PIL import Image

import feedline as fl
from feedline.image import Decode, Pipeline, show
from tests.image.pictures import distance, encode, noise, photo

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


MASKS = np.stack([np.tile(np.uint8([0, n + 1, 255]).repeat(10), (20, 1)) for n in (0, 0, 1)])
BOXES = [np.float32([[2, 3, 12, 9], [0, 0, 30, 20]]), np.zeros((0, 4), np.float32), np.float32([[1, 1, 2, 2]])]
PADDED = np.stack([np.pad(boxes, ((0, 2 - len(boxes)), (0, 0))) for boxes in BOXES])


def files():
    columns = {"image": IMAGES, "mask": MASKS}
    encoded = {name: [encode(each, "PNG") for each in values] for name, values in columns.items()}
    return fl.as_dataset({**encoded, "boxes": BOXES, "pet": ["dog", "cat", "dog"]}).encode_labels("pet")


@pytest.mark.parametrize(
    "call",
    [
        lambda: show(IMAGES, ["dog", "cat", "dog"], masks=MASKS, boxes=files().column("boxes")),
        lambda: show(IMAGES, ["dog", "cat", "dog"], masks=torch.from_numpy(MASKS)[:, None], boxes=torch.tensor(PADDED)),
        lambda: show(files(), "pet", masks="mask", boxes="boxes"),
        lambda: show(files().map(Pipeline("image", Decode(), layout="CHW")), "pet", masks="mask", boxes="boxes"),
    ],
    ids=["ragged", "padded", "files", "decoded"],
)
def test_masks_and_boxes_lie_over_their_images(shown, call):
    call()
    assert [axes.get_title() for axes in shown] == ["dog", "cat", "dog"]
    np.testing.assert_allclose([axes.images[0].get_array() for axes in shown], IMAGES / 255, atol=1e-5)
    for axes, boxes in zip(shown, BOXES, strict=True):
        assert [(np.array(patch.get_bbox().extents) + 0.5).tolist() for patch in axes.patches] == boxes.tolist()
    (background, one, ignored), (_, again, _), (_, two, _) = (axes.images[1].get_array()[0, ::10] for axes in shown)
    assert background[3] == 0 < one[3]
    assert one.tolist() == again.tolist() != two.tolist()
    assert len(set(ignored[:3])) == 1


def test_one_image_takes_its_own_mask_and_boxes(shown):
    show(IMAGES[0], masks=MASKS[0], boxes=BOXES[0])
    assert [(len(axes.images), len(axes.patches)) for axes in shown] == [(2, 2)]


def test_only_the_first_rows_are_read_and_each_view_is_shown(shown):
    row = {"n": 1, "wide": IMAGES[0], "near": np.moveaxis(IMAGES, -1, 1)}
    show(fl.Stream.from_generator(lambda seed: itertools.repeat(row)), "n")
    assert [axes.get_title() for axes in shown] == ["wide: 1", "near: 1", "near: 1", "near: 1"] * 4


def test_rows_may_be_tuples_or_bare_images(shown):
    show(fl.as_dataset(range(3)).map(lambda n: (IMAGES[n], n)), 1)
    show(fl.as_dataset(range(3)).map(lambda n: IMAGES[n]), "012")
    assert [axes.get_title() for axes in shown] == ["0", "1", "2"] * 2


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (IMAGES, {"masks": MASKS[:2]}, "3 images and 2 masks"),
        (IMAGES, {"masks": MASKS[:, 1:]}, r"image 0 needs a mask of integers in the shape \(20, 30\)"),
        (IMAGES, {"boxes": PADDED[..., :3]}, r"image 0 needs boxes in the shape \(n, 4\)"),
        (IMAGES, {"masks": "mask"}, r'batch\["mask"\]'),
        (files(), {"boxes": "bbox"}, "boxes must name one of the columns"),
        (files().keep("pet"), {}, "no images in the columns"),
        (files()[:0], {}, "no images"),
    ],
)
def test_masks_boxes_and_columns_that_do_not_fit_are_named(images, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        show(images, **options)
    assert not pyplot.get_fignums()


def test_a_notebook_shows_thumbnails_and_text_stays_text(tmp_path):
    picture, text = photo(100, 200), '"><img src=x onerror=alert(1)>'
    (tmp_path / "a.png").write_bytes(file := encode(picture, "PNG") + text.encode())
    pictures = {"file": file, "hub": {"bytes": file, "path": text}, "planes": np.moveaxis(picture, -1, 0) / 255}
    others = {text: text, "path": str(tmp_path / "a.png"), "cut": file[:99], "features": np.ones((9, 9))}
    page = ElementTree.fromstring(fl.as_dataset([0]).map(lambda _: pictures | others)._repr_html_())
    cells = list(page.iter("td"))
    assert [len(cell.findall("img")) for cell in cells] == [1, 1, 1, 0, 0, 0, 0]
    assert cells[3].text == text
    for image in page.iter("img"):
        small = Image.open(io.BytesIO(base64.b64decode(image.get("src").removeprefix("data:image/png;base64,"))))
        assert distance(np.asarray(small), np.asarray(Image.fromarray(picture).resize((96, 48)))) < 1
