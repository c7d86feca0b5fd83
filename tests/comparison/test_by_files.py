"""`shard_by="files"` in real jobs: under torchrun from a store, and under each trainer."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers

import feedline as fl
from tests.comparison.trainers import from_a_store
from tests.comparison.trainers.by_files import PASSES, SAVED, STEPS
from tests.comparison.trainers.job import row
from tests.launch import launch
from tests.storage.remote.servers import _no_cloud, endpoint, s3  # noqa: F401

SCRIPTS = Path(__file__).parent / "trainers"


def launched(ranks, folder, *script, **options):
    (own := folder / f"launch{ranks}").mkdir()
    return launch(ranks, own, *script, **options)


def test_a_job_on_three_ranks_is_killed_and_goes_on_with_two(s3, tmp_path):  # noqa: F811
    rng, words = np.random.default_rng(0), [f"w{n}" for n in range(24_000)]
    model = tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, unk_token="w0")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    texts = [" ".join(text) for text in np.split(np.array(words), np.sort(rng.choice(len(words), 1500, replace=False)))]
    for number, (start, stop) in enumerate([(0, 700), (700, 700), (700, 703), (703, 1100), (1100, 1501)]):
        table = pa.table(
            {"text": pa.array(texts[start:stop], pa.string()), "unused": pa.array(range(start, stop), "int64")}
        )
        pq.write_table(table, sink := pa.BufferOutputStream(), row_group_size=25)
        s3.put(f"corpus/{number}.parquet", sink.getvalue().to_pybytes())
    url = f"{s3.url}/corpus/*.parquet"

    job = SCRIPTS / "from_a_store.py", tmp_path, url, json.dumps(s3.options)
    assert "SIGKILL" in launched(3, tmp_path, *job, "37", fails=True)
    launched(2, tmp_path, *job, "-1")

    served = Counter()
    for world, kept in (3, range(1, 31)), (2, range(31, 1 + from_a_store.STEPS)):
        for rank in range(world):
            log = list(map(json.loads, (tmp_path / f"log-{world}-{rank}.jsonl").read_text().splitlines()))
            assert [step for step, _, _ in log][: len(kept)] == list(kept)
            for _, ids, marks in log[: len(kept)]:  # what came after the checkpoint was lost with the job
                assert np.shape(ids) == (from_a_store.BATCH_SIZE, from_a_store.LENGTH)
                served.update(zip(np.ravel(ids).tolist(), np.ravel(marks).tolist(), strict=True))
    documents = from_a_store.documents(url, s3.options, tmp_path)
    [lap] = fl.DataLoader(documents, len(texts), steps=1, shard_by="files")
    first_lap = set(zip(lap["input_ids"].values.tolist(), lap["mark"].values.tolist(), strict=True))
    assert sorted(token for token, _ in first_lap) == list(range(len(words)))
    assert first_lap <= served.keys()
    assert set(served.values()) == {1}


@pytest.mark.parametrize("trainer", ["lightning", "accelerate", "transformers"])
def test_a_trainer_s_checkpoint_resumes_on_the_same_ranks_and_on_others(trainer, tmp_path):
    fl.write([row(n) for n in range(37)], tmp_path / "rows" / "part.parquet", shards=18)
    job = SCRIPTS / "by_files.py", tmp_path, trainer
    launched(2, tmp_path, *job, "epochs-unbroken", "epochs-resumed", "laps-unbroken", "laps-resumed")
    launched(3, tmp_path, *job, "laps-changed")

    def notes(name, ranks=2):
        return [json.loads((tmp_path / f"{name}-{rank}.json").read_text()) for rank in range(ranks)]

    def rows(ranks, steps):
        return Counter(n for rank in ranks for batch in rank["batches"][steps] for n in batch)

    for kind in "epochs", "laps":
        for unbroken, resumed in zip(notes(f"{kind}-unbroken"), notes(f"{kind}-resumed"), strict=True):
            assert len(unbroken["batches"]) == PASSES * STEPS
            assert resumed["batches"] == unbroken["batches"][SAVED:]
            assert resumed["weights"] == pytest.approx(unbroken["weights"], abs=1e-6)
    for first in range(0, PASSES * STEPS, STEPS):
        assert rows(notes("epochs-unbroken"), slice(first, first + STEPS)) == Counter(range(37))

    expected = []
    for rank in range(2):
        options = {"shard": (rank, 2), "shard_by": "files", "gather_state": False, "shuffle_buffer": 8}
        with fl.DataLoader(fl.stream(tmp_path / "rows"), 4, True, steps=STEPS, **options) as loader:
            list(loader)
            batches = iter(loader)
            [next(batches) for _ in range(SAVED - STEPS)]
            expected.append(loader.state_dict())
    for rank, changed in enumerate(notes("laps-changed", 3)):
        with fl.DataLoader(
            fl.stream(tmp_path / "rows"), 4, True, steps=STEPS, **options | {"shard": (rank, 3)}
        ) as loader:
            loader.load_state_dict(expected)
            assert changed["batches"] == [batch["ids"].tolist() for _ in range(PASSES - 1) for batch in loader]
