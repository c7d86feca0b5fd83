"""The examples that train on whole image recipes."""

import numpy as np
import pytest
from PIL import Image

from tests.end_to_end.test_jobs import job  # noqa: F401
from tests.image.pictures import photo


@pytest.fixture
def tinted(tmp_path):
    """Photos whose class shows in their tint."""
    pytest.importorskip("simplejpeg")
    for channel, name in enumerate(["red", "green", "blue"]):
        (tmp_path / name).mkdir()
        for number in range(15):
            pixels = photo(40 + number, 60, 15 * channel + number) // 2
            pixels[..., channel] += 110
            Image.fromarray(pixels).save(tmp_path / name / f"{number}.jpg")
    return tmp_path


def test_a_classifier_learns_from_the_whole_recipe(job, tinted):  # noqa: F811
    made, lines = job("image_classifier.py", tinted)
    assert lines[-1] == "accuracy 100% on 9 held-out images"
    labels = made["batch"]["label"]
    assert labels.sum(1).tolist() == pytest.approx([1] * len(labels))
    assert float(labels.min()) == pytest.approx(0.1 / 3)


def test_dino_gets_ten_different_views_of_each_photo(job, tinted):  # noqa: F811
    made, lines = job("dino_views.py", tinted)
    assert lines[-1] == "first (8, 3, 224, 224), second (8, 3, 224, 224), near (8, 8, 3, 96, 96)"
    assert len(made["batch"]["near"].std(dim=(2, 3, 4)).unique()) == 64
    losses = [float(line.split()[-1]) for line in lines[:-1]]
    assert len(losses) == 20
    assert np.isfinite(losses).all()
