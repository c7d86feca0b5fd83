"""COCO's annotations for detection: a row for each image, with its boxes."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from feedline.columns.block import Columns, join
from feedline.columns.collate import collate
from feedline.columns.column import text_in_arrow
from feedline.columns.ragged import Spans
from feedline.data.dataset import Dataset
from feedline.data.datasets.table import Table
from feedline.data.identity import spread
from feedline.errors import DataError, Place, quoted, warn
from feedline.formats.folders.columns import SideBySide, bytes_of
from feedline.formats.folders.dataset import name_within, named_listing, visible
from feedline.formats.layouts.side_files import named_as_image
from feedline.formats.splits import split_named
from feedline.storage.compression import PlainBytes, compression_of
from feedline.storage.file import File

MAX_UNPACKED_BYTES = 1 << 29
MAX_CATEGORY = 1 << 24  # `.classes` is a list with an entry for every id up to the largest

Problems = dict[int, tuple[Place, str]]


@dataclass(frozen=True)
class COCO:
    """COCO's JSON, with a row for each image. Segmentations and keypoints are not read.

    The columns are "image" (the file's bytes), "image_id", "height" and "width", and with a value for each box:
    "boxes" as float32 (x1, y1, x2, y2), "labels", "area" and "iscrowd". The labels are the file's own ids, and
    `.classes["labels"][id]` is a name, or None for an unused id. A missing area is the box's, and a missing iscrowd 0.

    Args:
        images: The folder, zip or URL that holds the images, or that has a folder of them for each split.

    >>> import json, pathlib, feedline as fl
    >>> pathlib.Path("val").mkdir(); pathlib.Path("val/1.jpg").touch()
    >>> _ = pathlib.Path("val.json").write_text(json.dumps({
    ...     "images": [{"id": 7, "file_name": "1.jpg", "height": 48, "width": 64}],
    ...     "annotations": [{"image_id": 7, "category_id": 1, "bbox": [10, 20, 5, 5]}],
    ...     "categories": [{"id": 1, "name": "cat"}],
    ... }))
    >>> ds = fl.read("val.json", fl.COCO("val"))
    >>> ds[0]["boxes"].tolist(), ds.classes
    ([[10.0, 20.0, 15.0, 25.0]], {'labels': [None, 'cat']})
    """

    images: str | os.PathLike[str]

    def __post_init__(self) -> None:
        if not isinstance(self.images, str | os.PathLike):
            raise TypeError(f"images must be the path or URL of a folder, not {type(self.images).__name__}")

    def _dataset(self, files: Sequence[File], roots: Sequence[str]) -> Dataset:
        """`roots` are the local folders for `images`."""
        blocks, runs, names, problems = [], [], list[str](), Problems()
        categories: dict[int, str] = {}
        for file in files:
            document, found = _document(file), Problems()
            _add_categories(document["categories"], categories, file)
            block, own = _rows(document, file, found)
            problems |= {len(names) + row: problem for row, problem in found.items()}
            blocks.append(block)
            runs.append((_images_folder(roots, own, file), len(own)))
            names += own
        table = join(blocks).to_columns()
        labels: Any = table["labels"]
        used = np.unique(labels.values).tolist()
        if unnamed := [label for label in used if label not in categories]:
            warn(f"{files[0].name}: its categories lack the ids {quoted(unnamed, 200)}, whose names are None.")
        classes = [categories.get(label) for label in range(max([*categories, *used], default=-1) + 1)]
        images = bytes_of(named_listing(runs, names), "image")
        return SideBySide(images[1], [images, (list(table.data), Table(table))], problems, {"labels": classes})


def _document(file: File) -> dict[str, list[dict[str, Any]]]:
    def lean(record: dict[str, Any]) -> dict[str, Any]:
        record.pop("segmentation", None)  # most of the file, and so of the memory
        record.pop("keypoints", None)
        return record

    if named_as_image(file.name):
        problem = (
            "it is an image, and no JSON file of annotations was found. Name those. A folder's files that begin with _ "
            'need a glob, as Roboflow\'s "root/*/_annotations.coco.json" do.'
        )
        raise DataError(problem, path=file.name)
    with PlainBytes(file) as source:
        text = bytearray()
        while chunk := source.read(1 << 22):
            text += chunk
            if len(text) > MAX_UNPACKED_BYTES and compression_of(file):
                problem = (
                    f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20:,} MiB, which is the limit. Unpack it first."
                )
                raise DataError(problem, path=file.name)
    try:
        document = json.loads(text, object_hook=lean)
    except (ValueError, RecursionError) as error:
        problem = f"it is not one JSON document in UTF-8 or UTF-16 ({error}). Fetch or save it again."
        raise DataError(problem, path=file.name) from None
    if not isinstance(document, dict) or not document.get("images"):
        problem = 'it lists no "images", as COCO\'s annotations do. Name a file such as instances_train2017.json.'
        raise DataError(problem, path=file.name)
    lists = {key: document.get(key) or [] for key in ("images", "annotations", "categories")}
    for key, records in lists.items():
        if not isinstance(records, list) or set(map(type, records)) - {dict}:
            raise DataError(f"its {quoted(key)} are not a list of objects, as COCO's are.", path=file.name)
    if lists["annotations"] and not any("bbox" in record for record in lists["annotations"]):
        problem = (
            'its annotations have no "bbox". For boxes, name a file such as instances_train2017.json. To read these as '
            'they are, use JSONL(field="annotations").'
        )
        raise DataError(problem, path=file.name)
    return lists


def _add_categories(records: list[dict[str, Any]], categories: dict[int, str], file: File) -> None:
    for record in records:
        label, name = _whole(record.get("id")), record.get("name")
        if label is None or label > MAX_CATEGORY:
            problem = f"a category's id is {quoted(record.get('id'))}. Number them from 0 to at most {MAX_CATEGORY:,}."
            raise DataError(problem, path=file.name)
        if categories.setdefault(label, name) != name:  # type: ignore[arg-type]
            problem = f"the category {label} is both {quoted(categories[label])} and {quoted(name)}."
            raise DataError(f"{problem} Give each its own id, or read the files apart.", path=file.name)


def _whole(value: Any) -> int | None:
    """None unless it is a count. Some tools write 640.0, or "3"."""
    if isinstance(value, str) and value.isdecimal() and len(value) < 19:
        return int(value)
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**63 and value == int(value) else None


def _rows(document: dict[str, list[dict[str, Any]]], file: File, problems: Problems) -> tuple[Columns, list[str]]:
    """All columns but the images, and their names. The bad records are added to `problems`."""
    images, rows = document["images"], dict[str, int]()
    names, sizes = [], np.zeros((2, len(images)), np.int64)
    for row, image in enumerate(images):
        if type(image.get("id")) not in (int, str) or rows.setdefault(str(image["id"]), row) != row:
            problem = f"its id is {quoted(image.get('id'))}. Give each image an integer or a text of its own."
            raise Place(file.name, "image", row).error(problem)
        names.append(name_within(image.get("file_name")))
        size: Any = _whole(image.get("height")), _whole(image.get("width"))
        if not names[-1] or None in size:
            problem = 'expected a "height", a "width" and a "file_name" inside the images\' folder'
            problems[row] = Place(file.name, "image", row), f"{problem}, found {quoted(image, 300)}. Fix it."
        else:
            sizes[:, row] = size
    owners, values, strays = [], [], 0
    for number, record in enumerate(document["annotations"]):
        if (owner := rows.get(str(record.get("image_id")))) is None:
            strays += 1
        elif box := _box(record):
            owners.append(owner)
            values.append(box)
        else:
            problem = f'expected a "bbox" of four numbers and a "category_id", found {quoted(record, 300)}. Fix it.'
            problems.setdefault(owner, (Place(file.name, "annotation", number), problem))
    if strays:
        warn(f"{file.name}: annotations of images that it does not list are left out: {strays:,}.")
    counts = np.bincount(np.array(owners, np.int64), minlength=len(images))
    boxes = np.array(values, np.float64).reshape(-1, 7)[np.argsort(owners, kind="stable")]
    each: Any = {"boxes": boxes[:, :4].astype(np.float32), "labels": boxes[:, 4].astype(np.int64)}
    each |= {"area": boxes[:, 5], "iscrowd": boxes[:, 6].astype(np.int64)}
    data: Any = {
        "image_id": text_in_arrow(collate([image["id"] for image in images])),
        "height": sizes[0],
        "width": sizes[1],
    }
    return Columns(data | {name: Spans.packed(own, counts) for name, own in each.items()}, len(images)), names


def _box(record: dict[str, Any]) -> tuple[float, ...] | None:
    """Its corners, label, area and iscrowd."""
    label, crowd, area = _whole(record.get("category_id")), _whole(record.get("iscrowd") or 0), record.get("area")
    if label is None or label > MAX_CATEGORY or crowd is None or not isinstance(record.get("bbox"), list):
        return None
    try:
        x, y, width, height = map(float, record["bbox"])
        return x, y, x + width, y + height, label, width * height if area is None else float(area), crowd
    except (TypeError, ValueError, OverflowError):
        return None


def _images_folder(roots: Sequence[str], names: list[str], file: File) -> str:
    """The given folder, or else the one in it that has the file's split or is the only one."""
    sample = [name for row in spread(len(names)).tolist() if (name := names[row])]
    words = [word for part in Path(file.name).parts[-2:] if (word := split_named(part))]
    for root in roots:
        inside = sorted(entry.name for entry in visible(root) if entry.is_dir()) if Path(root).is_dir() else []
        fitting = [name for name in inside if len(inside) == 1 or split_named(name) in words[-1:]]
        for folder in root, *(str(Path(root, name)) for name in fitting):
            if not sample or any(Path(folder, name).is_file() for name in sample):
                return folder
    problem = f"its images, such as {quoted(sample[0], 200)}, are not in {roots[0]}. Give their folder as COCO(images)."
    raise DataError(problem, path=file.name)
