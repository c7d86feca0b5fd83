"""The examples that are whole jobs, on made-up files whose right answers are known. They run in this process."""

import json
import runpy
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def job(monkeypatch, capsys):
    """Runs an example, and gives its variables and the lines that it printed."""

    def job(name, path):
        monkeypatch.setattr(sys, "argv", [name, str(path)])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__"), capsys.readouterr().out.splitlines()

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # later tests fork, which a started OpenMP pool may not survive
    yield job
    torch.set_num_threads(threads)


def test_a_table_with_missing_values_compiles_once_and_counts_each_held_out_row_once(job, tmp_path):
    rng = np.random.default_rng(0)
    lines = ["age,income,member,plan"]
    for _ in range(505):
        age, income = rng.integers(20, 70), rng.normal()
        cells = [age if rng.random() > 0.3 else "", f"{income:.3f}", rng.choice(["true", "false", "NA"])]
        # One class shows only in that a value is missing.
        lines.append(",".join(map(str, [*cells, "unknown" if cells[0] == "" else "high" if income > 0 else "low"])))
    (tmp_path / "table.csv").write_text("\n".join(lines))
    made, (compiled, result) = job("jax_table.py", tmp_path / "table.csv")
    assert compiled == "compiling for float32 (64, 3)"
    assert "on 101 held-out rows" in result
    assert 0.9 < made["right"] / made["total"] <= 1


def test_a_tagger_learns_tags_that_depend_on_the_word_before(job, tmp_path):
    rng = np.random.default_rng(0)
    rows = []
    for _ in range(600):
        words = rng.choice(["mr", *(f"word{n}" for n in range(5))], rng.integers(1, 30)).tolist()
        rows.append({"tokens": words, "tags": ["PER" if before == "mr" else "O" for before in ["", *words[:-1]]]})
    (tmp_path / "sentences.jsonl").write_text("\n".join(map(json.dumps, rows)))
    made, (result,) = job("tagging.py", tmp_path / "sentences.jsonl")
    assert result == f"accuracy 100.0% on {sum(map(len, made['valid'].column('tokens')))} held-out words"
    for batch in made["loader"]:
        assert batch["ids"].numel() <= 512
        assert ((batch["ids"] == 0) == (batch["tags"] == -100)).all()


def test_tones_are_told_apart_from_batches_of_frames_within_the_budget(job, tmp_path):
    rng = np.random.default_rng(0)
    lines = ["path,label"]
    for number in range(60):
        pitch, frames = (400, 1200, 3000)[number % 3], 30 + 3 * number
        samples = 8000 * np.sin(2 * np.pi * pitch * np.arange(160 * (frames + 1)) / 16_000)
        with wave.open(str(tmp_path / f"{number}.wav"), "wb") as clip:
            clip.setparams((1, 2, 16_000, 0, "NONE", ""))
            clip.writeframes(rng.normal(samples, 500).astype("<i2").tobytes())
        lines.append(f"{number}.wav,{pitch} Hz")
    (tmp_path / "clips.csv").write_text("\n".join(lines))
    made, (result,) = job("audio.py", tmp_path / "clips.csv")
    assert result == "accuracy 100.0% on 12 held-out clips"

    cached = made["clips"].column("features")
    assert cached.lengths.tolist() == list(range(30, 210, 3))
    assert cached.values.any(axis=1).all()  # no mask has reached the cache
    for batch in made["loader"]:
        rows, frames, bands = batch["features"].shape
        assert (rows * frames <= 2000, bands) == (True, 80)
        assert set((batch["frames"] - batch["features"].any(2).sum(1)).tolist()) <= {1, 2, 3, 4, 5}


def test_a_rare_class_of_images_is_served_as_often_as_a_common_one(job, tmp_path):
    pytest.importorskip("simplejpeg")
    for colour, count in ("blue", 2), ("lime", 8), ("red", 40):
        (tmp_path / colour).mkdir()
        for number in range(count):
            Image.new("RGB", (40 + number, 30), colour).save(tmp_path / colour / f"{number}.jpg")
    made, lines = job("balanced_images.py", tmp_path)
    assert lines[0] == "20 batches of float32 (32, 3, 224, 224)"
    assert [line.split(" of")[0] for line in lines[1:]] == ["blue: 4%", "lime: 16%", "red: 80%"]
    assert made["served"] / 640 == pytest.approx([1 / 3] * 3, abs=0.06)
    batch = made["batch"]
    assert (2 - batch["image"].mean(axis=(2, 3)).argmax(axis=1)).tolist() == batch["label"].tolist()
