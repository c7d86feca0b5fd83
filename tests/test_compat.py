"""The names in released pickles lead to today's classes, and signatures do not depend on today's names."""

import importlib
import io
import pickle
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import feedline as fl
from feedline import compat
from feedline.data.identity import spelled

SAMPLES = Path(__file__).parent / "samples"
NAMES = [line.split() for path in sorted(SAMPLES.glob("pickled-names-v*")) for line in path.read_text().splitlines()]


def test_every_name_that_a_released_pickle_can_hold_is_found():
    for module, name in NAMES:
        data = b"\x80\x04c%s\n%s\n." % (module.encode(), name.encode())
        assert callable(pickle.Unpickler(io.BytesIO(data)).load()), name


@pytest.mark.parametrize(
    ("module", "name", "today"),
    [
        ("feedline.data.concat", "Pieces", "ChunkedTable"),  # a module that is gone
        ("feedline.plan.packing", "Cut", "SplitIndex"),  # a module that has lost a name
        ("feedline.formats.tokens.format", "Tokens", "Tokens"),  # a package that has become a file
    ],
)
def test_an_old_name_is_found_before_feedline_is_imported(module, name, today):
    code = f"import pickle; print(pickle.loads(b'c{module}\\n{name}\\n.').__name__)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == today


def test_every_line_of_the_tables_leads_to_something():
    for path in compat.MODULES.values():
        assert Path(importlib.import_module(f"feedline.{path}").__file__).is_file()
    for path in (*compat.NAMES.values(), *compat.ATTRIBUTES):
        module, _, name = path.rpartition(".")
        assert name in vars(importlib.import_module(f"feedline.{module}"))


def test_an_old_module_has_only_the_old_names():
    with pytest.raises(ImportError):
        from feedline.data.concat import Nothing  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        import feedline.data.nothing  # noqa: F401


def test_attributes_are_renamed_and_dropped_as_they_are_unpickled(monkeypatch):
    rows = fl.as_dataset(range(3))
    vars(rows).update(old=vars(rows).pop("_numbers"), gone=1)
    monkeypatch.setitem(compat.ATTRIBUTES, "data.dataset.Dataset", {"old": "_numbers", "gone": None})
    assert vars(pickle.loads(pickle.dumps(rows))) == {"_numbers": range(3)}


def test_a_new_option_changes_a_signature_only_when_it_is_set(tmp_path):
    @dataclass(frozen=True)
    class RenamedCSV(fl.CSV):
        escape: str | None = None

    def folders(format):
        fl.read(tmp_path / "a.csv", format).cache(tmp_path / "saved")
        return sum(path.is_dir() for path in (tmp_path / "saved").iterdir())

    (tmp_path / "a.csv").write_text("n\n1\n")
    assert [folders(format) for format in (fl.CSV(), RenamedCSV(), RenamedCSV(escape="\\"))] == [1, 1, 2]
    assert spelled(RenamedCSV(escape="!")).endswith(", escape='!')")
