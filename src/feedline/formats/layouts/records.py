"""What a folder says of its own files: Hugging Face's `save_to_disk`, Delta Lake's log, and Iceberg's metadata."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from feedline.errors import DataError, quoted, warn
from feedline.formats.layouts.side_files import base, shown
from feedline.storage.compression import PlainBytes, open_seekable
from feedline.storage.file import File
from feedline.storage.paths import find_files
from feedline.storage.remote.address import is_url
from feedline.storage.remote.retries import map_concurrently
from feedline.storage.tree import DELTA_LOG, Tree

_MOST_BYTES = 1 << 28
_DELTA = re.compile(rf"(.*/)?{DELTA_LOG}/(\d{{20}})\.(json|checkpoint[.\d]*\.parquet)")
_ICEBERG = re.compile(r"(.*/)?metadata/v?(\d+)[^/]*\.metadata\.json")


def _content(file: File) -> bytes:
    with PlainBytes(file) as source:
        parts = []
        while part := source.read(1 << 16):
            parts.append(part)
            if len(parts) << 16 > _MOST_BYTES:
                raise DataError(f"it is over {_MOST_BYTES >> 20} MiB, which is the limit for it.", path=file.name)
    return b"".join(parts)


def _object(text: bytes) -> dict[str, Any]:
    """Empty for anything but a JSON object: another program's file may have the same name."""
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def saved_to_disk(tree: Tree, paths: list[str]) -> tuple[list[str], dict[str, str]]:
    """`paths`, with only the listed files in each folder of `save_to_disk`; and the split of those that have one."""
    records = [
        path for path in tree.paths if path.endswith(".json") and base(path) in ("state.json", "dataset_dict.json")
    ]
    if not records or (base(records[0]) == "state.json" and not any(map(_is_hugging_faces, tree.paths))):
        return paths, {}
    read = dict(zip(records, map_concurrently(lambda file: _object(_content(file)), tree.files(records)), strict=True))
    present, listed, splits = set(tree.paths), dict[str, list[str]](), dict[str, str]()
    for record, content in read.items():
        folder = record.removesuffix(base(record))
        if "_data_files" in content:
            listed[folder] = _data_files(tree, record, present, content)
        elif isinstance(names := content.get("splits"), list) and base(record) == "dataset_dict.json":
            listed[folder] = []
            for name in sorted(map(str, names)):
                state = f"{folder}{name}/state.json"
                if "_data_files" in read.get(state, ()):  # one split may have been copied without the others
                    files = _data_files(tree, state, present, read[state])
                    listed[folder] += files
                    splits |= dict.fromkeys(files, name)
                else:
                    warn(f"{shown(tree, record)} lists the split {quoted(name)}, which is not there.")
    kept: list[str] = []
    for path in paths:
        above = ["", *(path[: slash.end()] for slash in re.finditer("/", path))]
        if (owner := next((folder for folder in above if folder in listed), None)) is None:
            kept.append(path)
        else:
            kept += listed[owner]
            listed[owner] = []
    return kept, splits


def _is_hugging_faces(path: str) -> bool:
    return path.endswith((".arrow", "dataset_info.json"))


def _data_files(tree: Tree, state: str, present: set[str], content: dict[str, Any]) -> list[str]:
    if content.get("_indices_data_files") or content.get("_indices_files"):
        problem = (
            "an old release of datasets saved it with a selection of rows. Use fl.as_dataset(load_from_disk(...))."
        )
        raise DataError(problem, path=shown(tree, state))
    try:
        paths = [state.removesuffix("state.json") + entry["filename"] for entry in content["_data_files"]]
    except (TypeError, KeyError):
        raise DataError("its list of files is damaged. Save the dataset again.", path=shown(tree, state)) from None
    if absent := [path for path in paths if path not in present]:
        problem = f"it lists {quoted(absent[0], 100)}, which is not there. Copy or save the dataset again."
        raise DataError(problem, path=shown(tree, state))
    return paths


def checked_tables(tree: Tree, paths: list[str]) -> list[str]:
    """`paths` without the metadata of Delta and Iceberg tables. One whose files are not its present rows is refused."""
    newest: dict[str, tuple[int, str]] = {}
    for path in tree.paths:
        if path.endswith(".metadata.json") and (found := _ICEBERG.fullmatch(path)):
            newest[found[1] or ""] = max(newest.get(found[1] or "", (0, "")), (int(found[2]), path))
    for folder, log in _delta_logs(tree.paths).items():
        table = shown(tree, folder).rstrip("/")
        inside = {path[len(folder) :] for path in paths if path.startswith(folder) and path.endswith(".parquet")}
        _judge("a Delta", table, _delta_fault(tree, log, inside), f"deltalake.DeltaTable({quoted(table, 300)})")
    for folder, (_, path) in newest.items():
        if "table-uuid" in (about := _object(_content(*tree.files([path])))) or "format-version" in about:
            paths = [path for path in paths if not path.startswith(f"{folder}metadata/")]
            fault = _iceberg_fault(about, sum(path.startswith(folder) for path in paths))
            opened = f"pyiceberg.table.StaticTable.from_metadata({quoted(shown(tree, path), 300)})"
            _judge("an Iceberg", shown(tree, folder).rstrip("/"), fault, opened)
    return paths


def warn_of_stale_matches(tree: Tree, paths: list[str]) -> None:
    """For a glob in a local Delta table. A store is not asked for a log, which would cost every glob a request."""
    if is_url(tree.root) or not os.path.isdir(folder := shown(tree, DELTA_LOG)):  # noqa: PTH112
        return
    with suppress(FileNotFoundError):
        files = {f"{DELTA_LOG}/{os.path.basename(file.name)}": file for file in find_files(folder)}  # noqa: PTH119
        table = Tree(tree.root, list(files), lambda paths: [files[path] for path in paths])
        for log in _delta_logs(table.paths).values():
            if fault := _delta_fault(table, log, {path for path in paths if path.endswith(".parquet")}):
                warn(f"{tree.root or '.'} is a Delta table, and {fault}, so these files are not its present rows.")


def _delta_logs(paths: list[str]) -> dict[str, list[re.Match[str]]]:
    """For the folder of each table, its commits and checkpoints in order."""
    logs = defaultdict(list)
    for path in paths:
        if DELTA_LOG in path and (found := _DELTA.fullmatch(path)):
            logs[found[1] or ""].append(found)
    return logs


def _judge(kind: str, table: str, fault: str, opened: str) -> None:
    call = f"fl.as_dataset({opened}.{'to_pyarrow_table()' if 'Delta' in kind else 'scan().to_arrow()'})"
    if fault:
        problem = (
            f"it is {kind} table, and {fault}, so its files are not its present rows. Read it with its own library, as "
            f"in {call}, or have its engine write the rows as plain Parquet."
        )
        raise DataError(problem, path=table)
    warn(
        f"{table} is {kind} table, and is read as plain files: changes to its columns that only its log records are "
        f"not applied. To have them, call {call}."
    )


def _delta_fault(tree: Tree, log: list[re.Match[str]], present: set[str]) -> str:
    """Files that were removed and have since been vacuumed away do no harm."""
    start = max((entry[2] for entry in log if entry[3] != "json"), default="")
    steps = [entry[0] for entry in log if (entry[2] > start if entry[3] == "json" else entry[2] == start)]
    live: dict[str, bool] = {}  # whether each file has rows that are marked as deleted
    removed: set[str] = set()
    for actions in map_concurrently(lambda file: list(_actions(file)), tree.files(steps)):
        # One commit may remove a file and add it again, in either order.
        for kind, action in sorted(actions, key=lambda pair: pair[0] == "add"):
            path = unquote(str(action.get("path")))
            if kind == "add":
                live[path] = bool(action.get("deletionVector"))
            else:
                live.pop(path, None)
                removed.add(path)
    whole = live and (start or int(log[0][2]) == 0) and not any("://" in path for path in live)
    if stale := (present if whole else present & removed) - live.keys():
        return f"its log has removed or never added {quoted(min(stale), 100)}"
    return "its log marks rows as deleted" if any(live.values()) else ""


def _actions(file: File) -> Iterator[tuple[str, dict[str, Any]]]:
    """The files that a commit or a checkpoint adds and removes."""
    kinds = ["add", "remove"]
    if file.name.endswith(".json"):
        rows = list(map(_object, _content(file).splitlines()))
    else:
        from pyarrow.parquet import ParquetFile

        with open_seekable(file) as source:
            rows = ParquetFile(source).read(["add.path", "add.deletionVector", "remove.path"]).to_pylist()
    return ((kind, row[kind]) for row in rows for kind in kinds if isinstance(row.get(kind), dict))


def _iceberg_fault(about: dict[str, Any], present: int) -> str:
    snapshots = {snapshot.get("snapshot-id"): snapshot.get("summary", {}) for snapshot in about.get("snapshots") or ()}
    current = snapshots.get(about.get("current-snapshot-id"), {})
    if int(current.get("total-delete-files", 0)):
        return "it marks rows as deleted"
    if "total-data-files" in current:
        counted = int(current["total-data-files"])
        return f"it has removed files: of the {present:,} here, it uses {counted:,}" if present > counted else ""
    return "it has removed files" if any(s.get("operation", "append") != "append" for s in snapshots.values()) else ""
