import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def padding_of(output: str) -> dict[str, float]:
    return {name: float(share) for name, share in re.findall(r"^(\w+): .* ([\d.]+)% padding$", output, re.MULTILINE)}


def test_demo_shows_a_batch_a_rate_and_the_saving_with_no_data_given(run):
    output = run(EXAMPLES / "demo.py")
    assert re.search(r"ids: uint8 \(32, \d+\)", output)
    assert re.search(r"[\d,]+ rows/s", output)
    padding = padding_of(output)
    assert padding["bucketed"] < 5 < 30 < padding["shuffled"]


@pytest.mark.parametrize("value", [lambda n: "x" * n, lambda n: [7] * n], ids=["text", "ids"])
def test_demo_pads_the_longest_column_of_a_given_file(example, tmp_path, value):
    rows = [{"kind": "a", "body": value(10 if i % 2 else 30)} for i in range(640)]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert padding_of(example("demo.py", tmp_path / "rows.jsonl")) == {"shuffled": 33.3, "bucketed": 0.0}


def test_demo_takes_a_table_of_numbers(example, tmp_path):
    (tmp_path / "numbers.csv").write_text("a,b\n1,0.5\n2,1.5\n")
    output = example("demo.py", tmp_path / "numbers.csv")
    assert "a: int64 (2,)" in output
    assert "no column needs padding" in output


def test_demo_names_a_missing_file_without_a_traceback(tmp_path):
    done = subprocess.run([sys.executable, EXAMPLES / "demo.py", tmp_path / "gone.csv"], capture_output=True, text=True)
    assert done.returncode == 1
    assert "gone.csv" in done.stderr
    assert "Traceback" not in done.stderr


def test_iris_classifier_passes_90_percent_on_held_out_rows(example, shared):
    output = example("iris.py", shared / "tables/iris.csv")
    accuracy = re.fullmatch(r"accuracy ([\d.]+)% on 45 held-out rows of setosa, versicolor, virginica\n", output)
    assert accuracy, output
    assert float(accuracy[1]) > 90


def test_buckets_keep_every_word_of_real_reviews_and_halve_the_padding(example, shared):
    path = shared / "tables/imdb_small.csv"
    with path.open(encoding="utf-8", newline="") as file:
        words = sum(len(row["text"].split()) for row in csv.DictReader(file))
    output = example("reviews.py", path)
    assert re.findall(r"(\d+) words", output) == [str(words)] * 2
    padding = padding_of(output)
    assert padding["bucketed"] < padding["shuffled"] / 2


def test_streamed_line_fit_finds_the_line_from_12_full_batches_an_epoch(example):
    sizes, line = example("line_fit.py").splitlines()
    assert sizes == f"batch sizes: {[16] * 12}"
    assert [float(number) for number in re.findall(r"-?[\d.]+", line)] == pytest.approx([3, 1], abs=0.02)
