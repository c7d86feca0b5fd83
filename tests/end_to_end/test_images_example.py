import pytest
from PIL import Image


def test_pixels_and_paths_give_the_same_batches_and_a_picture(example, tmp_path):
    pytest.importorskip("simplejpeg")
    lines = example("images.py", cwd=tmp_path).splitlines()
    assert (lines[0], lines[4]) == ("records of pixels", "records of paths")
    assert lines[1].startswith("train: 3 batches such as float32 (16, 200, 300, 3)")
    assert lines[2].startswith("valid: 2 batches")
    assert lines[1:4] == lines[5:]
    with Image.open(tmp_path / "batch.png") as picture:
        areas = [count for count, _ in picture.getcolors(1 << 24) if count > 1000]
    assert len(areas) >= 32  # a shape and a background for each of 16 images
