from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from tests.cli.conftest import LENGTHS


def test_inspect_counts_gaps_labels_lengths_and_the_padding_that_a_loader_has(rows, report, run):
    found = report("inspect", rows, "--batch-size", 8)
    assert (found["format"], found["rows"], found["python"]) == ("JSONL", 200, "fl.read('rows.jsonl')")
    assert found["columns"]["age"] == {"type": "int64", "missing": 20, "range": [1, 199]}
    assert found["columns"]["y"]["labels"] == {"a": 150, "b": 50}
    lengths = found["columns"]["ids"]["lengths"]
    assert lengths["histogram"] == [[low, low + 3, 20] for low in range(1, 41, 4)]
    for name, options in {"shuffled": {}, "bucketed": {"bucket_by": "ids"}}.items():
        cells = sum(batch["ids"].size for batch in fl.DataLoader(fl.read(rows).keep("ids"), 8, True, pad=0, **options))
        assert lengths["padding"][name] == pytest.approx(1 - sum(LENGTHS) / cells, abs=0.02)
    assert "a (150), b (50)" in run("inspect", rows).stdout
    assert "from 10 rows" in run("inspect", rows, "--sample", 10).stdout


def test_the_line_of_python_loads_what_was_inspected(report):
    Path("it's.dat").write_bytes("título\ncafé\t1\n".encode("latin-1"))
    options = ("--format", "csv", "--encoding", "latin-1", "--skip-rows", 1, "--no-header", "--delimiter", "\\t")
    code = report("inspect", "it's.dat", *options)["python"]
    assert list(eval(code, {"fl": fl})) == [{"column_1": "café", "column_2": 1}]


def test_plots_of_histograms_and_of_images(rows, run):
    pytest.importorskip("simplejpeg")
    run("inspect", rows, "--plot", "rows.png")
    for name, colour in {"red": (255, 0, 0), r"$\bad{$": (0, 0, 255)}.items():
        Path("pets", name).mkdir(parents=True)
        Image.new("RGB", (20, 10), colour).save(Path("pets", name, "a.png"))
    run("inspect", "pets", "--plot", "pets.png")
    assert {(255, 0, 0), (0, 0, 255)} <= set(
        map(tuple, np.array(Image.open("pets.png"))[..., :3].reshape(-1, 3).tolist())
    )
    assert np.array(Image.open("rows.png")).std() > 10
