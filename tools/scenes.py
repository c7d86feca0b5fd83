"""Drawn landscapes with balloons, boats and trees, and their masks and boxes: the data of docs/images.md."""

import json
import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

# The sky's top and horizon, the sun, the far and the near mountains, the water, and the shore.
PALETTES = {
    "at noon": ("#3f97e0", "#d9f1ff", "#fff3b0", "#9dbfe0", "#6e9cc4", "#2a86b8", "#6cb85a"),
    "at sunset": ("#6a4c9c", "#ffbb77", "#fff0c2", "#c9788c", "#8a5686", "#4d5d9c", "#4f8a55"),
    "at dawn": ("#7fb5d9", "#ffe0cc", "#fffaf0", "#b7b0d4", "#8a93c0", "#4fa3b5", "#8cc269"),
}
PAINTS = ("#e63946", "#ff9f1c", "#2ec4b6", "#f15bb5", "#4361ee")
FINE = 2  # drawn so many times larger, which smooths the edges


class Scene:
    """A picture, with a class number for each pixel and a box for each thing."""

    def __init__(self, seed: int, height: int, width: int) -> None:
        self.rng, self.height, self.width = random.Random(seed), height, width
        self.time = list(PALETTES)[seed % len(PALETTES)]
        self.things: list[tuple[int, tuple[int, int, int, int]]] = []
        self.mask = Image.new("P", (width, height))
        self.mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 0, 0, 128])
        self._picture = Image.new("RGB", (FINE * width, FINE * height))
        self._landscape(*PALETTES[self.time])

    @property
    def picture(self) -> Image.Image:
        return self._picture.reduce(FINE)

    def add(self, name: str, x: float, size: float) -> None:
        """`x` is a share of the width, and `size` of the shorter side."""
        size *= min(self.height, self.width)
        draw, foot = THINGS[name]
        shape = Image.new("1", self.mask.size)
        for colour, points in draw(self.rng):
            placed = np.array(points) * size + (x * self.width, max(foot * self.height, 1.05 * size))
            self._fill(placed, colour)
            ImageDraw.Draw(shape).polygon(placed.ravel().tolist(), 1)
        number = 1 + list(THINGS).index(name)
        self.mask.paste(number, mask=shape)
        self.things.append((number, shape.getbbox()))

    def _landscape(self, top: str, horizon: str, sun: str, far: str, near: str, water: str, shore: str) -> None:
        rng, size, unit = self.rng, np.array([self.width, self.height]), min(self.height, self.width)
        self._gradient(0, 0.62, top, horizon)
        self._fill(oval(0, 0, 0.09, 0.09) * unit + size * (rng.uniform(0.1, 0.9), rng.uniform(0.15, 0.35)), sun)
        for _ in range(3):
            middle = size * (rng.random(), rng.uniform(0.08, 0.3))
            for puff in (0, 0, 0.13, 0.025), (-0.03, -0.025, 0.05, 0.035), (0.035, -0.015, 0.045, 0.028):
                self._fill(oval(*puff) * unit + middle, "#fff8f2")
        for colour, peak in (far, 0.33), (near, 0.46):
            ridge = [(x / 8, rng.uniform(peak, peak + 0.07) + x % 2 * 0.08) for x in range(9)]
            self._fill(size * [(0, 0.63), *ridge, (1, 0.63)], colour)
        self._gradient(0.62, 1, horizon, water)
        for _ in range(14):
            self._fill(
                oval(0, 0, rng.uniform(0.03, 0.08), 0.004) * unit + size * (rng.random(), rng.uniform(0.66, 0.88)), sun
            )
        phase = rng.uniform(0, 6)
        self._fill(
            size * [(0, 1), *((x, 0.89 + 0.025 * np.sin(5 * x + phase)) for x in np.linspace(0, 1)), (1, 1)], shore
        )

    def _gradient(self, start: float, end: float, upper: str, lower: str) -> None:
        top, bottom = (round(share * self._picture.height) for share in (start, end))
        size = self._picture.width, bottom - top
        blend = Image.linear_gradient("L").resize(size, Image.BILINEAR)
        self._picture.paste(
            Image.composite(*(Image.new("RGB", size, each) for each in (lower, upper)), blend), (0, top)
        )

    def _fill(self, points: np.ndarray, colour: str) -> None:
        ImageDraw.Draw(self._picture).polygon((FINE * points).ravel().tolist(), colour)


def oval(x: float, y: float, across: float, down: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 60)
    return np.column_stack([x + across * np.cos(angles), y + down * np.sin(angles)])


# Each thing is a list of coloured polygons. It is 1 high, and stands on (0, 0).


def balloon(rng: random.Random) -> list:
    angles = np.linspace(0, 0.78 * np.pi, 30)
    side = np.vstack([np.column_stack([0.36 * np.sin(angles), -0.66 - 0.34 * np.cos(angles)]), (0.07, -0.22)])
    outline, paint = np.vstack([side, side[::-1] * (-1, 1)]), rng.choice(PAINTS)
    ropes = [("#5b3a29", [(x, -0.23), (x + 0.012, -0.23), (x + 0.012, -0.09), (x, -0.09)]) for x in (-0.062, 0.05)]
    stripes = [(colour, outline * (share, 1)) for colour, share in ((paint, 1), ("#fff6e0", 0.66), (paint, 0.26))]
    return [*ropes, *stripes, ("#8a5a34", [(-0.07, -0.1), (0.07, -0.1), (0.055, 0), (-0.055, 0)])]


def boat(rng: random.Random) -> list:
    return [
        ("#5b3a29", [(-0.012, -1), (0.012, -1), (0.012, -0.1), (-0.012, -0.1)]),
        ("#fffdf5", [(0.03, -0.96), (0.42, -0.22), (0.03, -0.22)]),
        (rng.choice(PAINTS), [(-0.03, -0.82), (-0.03, -0.22), (-0.36, -0.22)]),
        ("#22335c", [(-0.44, -0.16), (0.48, -0.16), (0.32, 0), (-0.32, 0)]),
    ]


def tree(rng: random.Random) -> list:
    tiers = zip(("#1b5e3c", "#24774a", "#319159"), (0.32, 0.26, 0.19), (-0.14, -0.4, -0.64), strict=True)
    crowns = [(green, [(-half, y), (half, y), (0, max(y - 0.48, -1))]) for green, half, y in tiers]
    return [("#6b4226", [(-0.04, 0), (0.04, 0), (0.04, -0.2), (-0.04, -0.2)]), *crowns]


THINGS = {"balloon": (balloon, 0.52), "boat": (boat, 0.82), "tree": (tree, 0.96)}  # and how far down each stands


def with_everything(seed: int, height: int, width: int) -> Scene:
    scene = Scene(seed, height, width)
    for name, x in zip(THINGS, scene.rng.sample([0.2, 0.5, 0.8], 3), strict=True):
        scene.add(name, x, scene.rng.uniform(0.32, 0.46))
    return scene


def write(folder: Path) -> None:
    """Class folders, scenes with masks and boxes, captioned pictures of three shapes, and two photos from a phone."""

    def at(name: str) -> Path:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        return folder / name

    images, annotations = [], []
    for n, name in enumerate(list(THINGS) * 2):
        single = Scene(n + n // 3, 300, 400)
        single.add(name, single.rng.uniform(0.4, 0.6), 0.66)
        single.picture.save(at(f"photos/{name}/{n}.jpg"), quality=92)

        scene = with_everything(10 + n, 300, 400)
        scene.picture.save(at(f"scenes/images/{n}.jpg"), quality=92)
        scene.mask.save(at(f"scenes/masks/{n}.png"))
        images.append({"id": n, "file_name": f"{n}.jpg", "height": 300, "width": 400})
        for number, (left, top, right, bottom) in scene.things:
            annotations.append({"image_id": n, "category_id": number, "bbox": [left, top, right - left, bottom - top]})

        shaped = Scene(20 + n + n // 3, *[(300, 480), (340, 360), (450, 300)][n // 2])
        shaped.add(name, 0.5, 0.6)
        shaped.picture.save(at(f"captioned/{n}.jpg"), quality=92)
        at(f"captioned/{n}.txt").write_text(f"a {name} {shaped.time}")
    categories = [{"id": number, "name": name} for number, name in enumerate(THINGS, 1)]
    at("scenes/boxes.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )

    with_everything(30, 378, 504).picture.resize((4032, 3024), Image.NEAREST).save(at("phone/0.jpg"))
    portrait = with_everything(31, 504, 378).picture.transpose(Image.ROTATE_90).resize((4032, 3024), Image.NEAREST)
    portrait.getexif()[0x0112] = 6  # a phone stores it on its side
    portrait.save(at("phone/1.jpg"), exif=portrait.getexif())
