"""Draws the pictures of docs/images.md, by running that page's own code on the scenes of tools/scenes.py."""

import tempfile
from pathlib import Path

from PIL import Image

from tests.pages import PLAIN, ROOT, run_page


def main() -> None:
    pictures = ROOT / "docs/pictures"
    pictures.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        run_page(ROOT / "docs/images.md", Path(folder), PLAIN)
        for path in Path(folder).glob("*.png"):
            with Image.open(path) as picture:
                picture.convert("RGB").save(pictures / f"{path.stem}.webp", quality=88, method=6)


if __name__ == "__main__":
    main()
