"""The examples that are whole jobs, on made-up files whose right answers are known. They run in this process."""

import io
import json
import runpy
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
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


def test_tones_are_told_apart_from_batches_within_a_budget_of_seconds(job, tmp_path):
    rng = np.random.default_rng(0)
    lines = ["path,label"]
    for number in range(60):
        pitch, frames = (400, 1200, 3000)[number % 3], 30 + 3 * number
        name, rate, channels = (f"{number}.wav", 16_000, 1) if number % 2 else (f"{number}.flac", 24_000, 2)
        samples = np.sin(2 * np.pi * pitch * np.arange(rate // 100 * (frames + 1)) / rate) / 4
        soundfile.write(tmp_path / name, rng.normal(samples[:, None], 0.015, (len(samples), channels)), rate)
        lines.append(f"{name},{pitch} Hz")
    (tmp_path / "clips.csv").write_text("\n".join(lines))
    made, (result,) = job("audio.py", tmp_path / "clips.csv")
    assert result == "accuracy 100.0% on 12 held-out clips"

    assert made["clips"].column("seconds") == pytest.approx(np.arange(31, 211, 3) / 100)
    for batch in made["loader"]:
        rows, bands, frames = batch["features"].shape
        assert rows * batch["seconds"].max() <= 20
        assert (bands, frames) == (80, round(100 * float(batch["seconds"].max())) - 1)
        assert set((batch["frames"] - batch["features"].any(1).sum(1)).tolist()) <= {1, 2, 3, 4, 5}


def test_captioned_images_come_in_aspect_buckets_and_resume_exactly(job, tmp_path):
    pytest.importorskip("simplejpeg")
    buckets = {(50, 52): (128, 128), (30, 52): (96, 160), (70, 40): (160, 96), (20, 60): (80, 208)}
    for shard in range(4):
        with tarfile.open(tmp_path / f"{shard}.tar", "w") as archive:
            for number in range(24 * shard, 24 * shard + 24):
                height, width = list(buckets)[number % 4]
                Image.new("RGB", (width, height), (2 * number,) * 3).save(image := io.BytesIO(), "jpeg")
                meta = json.dumps({"height": height, "width": width}).encode()
                for suffix, data in ("jpg", image.getvalue()), ("json", meta), ("txt", b"grey %d" % number):
                    member = tarfile.TarInfo(f"{number:04}.{suffix}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
    made, lines = job("aspect_buckets.py", tmp_path)
    with made["make_loader"]() as loader:
        batches = list(loader)
    assert lines == [f"step {n}: {each['image'].shape}, {each['caption'][0]!r}" for n, each in enumerate(batches, 1)]
    assert np.array_equal(made["batch"]["image"], batches[-1]["image"])
    numbers = np.array([[int(caption.split()[1]) for caption in batch["caption"]] for batch in batches])
    assert sorted(numbers.flat) == list(range(96))
    for batch, own in zip(batches, numbers, strict=True):
        assert {batch["image"].shape} == {(8, 3, *list(buckets.values())[number % 4]) for number in own}
        assert batch["image"].mean(axis=(1, 2, 3)) == pytest.approx(2 * own / 127.5 - 1, abs=0.01)


def test_a_network_learns_the_masks_of_discs(job, tmp_path):
    pytest.importorskip("simplejpeg")
    runpy.run_path(str(EXAMPLES / "segmentation.py"))["make_up"](tmp_path)
    made, (result,) = job("segmentation.py", tmp_path)
    assert result.endswith("of the pixels of 12 other photos are right")
    assert made["accuracy"] > 0.97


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
