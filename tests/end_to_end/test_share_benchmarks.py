"""What the benchmarks of `shard_by="files"` count, at a small size; and that their checks can fail."""

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

import feedline as fl
from benchmarks import corpus, store, tables
from benchmarks.digest import MismatchError
from benchmarks.probes import last_rank, mixing
from benchmarks.side import fresh_process
from feedline.cli.index import index

FILES, RANKS = 200, 16


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    last_rank.write_numbered(bucket := tmp_path_factory.mktemp("store") / "numbered", FILES)
    return bucket


def test_the_probe_s_manifest_is_the_one_that_index_writes(bucket, tmp_path):
    done = CliRunner().invoke(index, [f"{bucket}/*.parquet", "--output", str(tmp_path / "_own")])
    assert done.exit_code == 0, done.output
    assert (tmp_path / "_own").read_bytes() == (bucket / "_feedline").read_bytes()


@pytest.mark.slow
def test_the_last_rank_requests_its_own_files_and_the_sample_also_after_a_change_of_ranks(bucket):
    pytest.importorskip("s3fs")
    with store.serving(bucket.parent, delay=0) as requests, fresh_process() as process:
        _, passes = process.submit(last_rank.run_passes, bucket.name, FILES, RANKS).result()
        log = requests()
    for name, one in passes.items():
        paths = [request.path for request in one.requests(log)]
        assert one.own <= set(paths) <= one.own | {"numbered/000000.parquet"}, name
        assert len(one.own) <= 2 * FILES / RANKS + 2, name  # it may take over parts of two ranks' open windows
        assert len(paths) <= 2 * len(one.own) + 4, name


def test_a_sorted_file_is_mixed_far_better_by_files_than_by_rows(tmp_path):
    path = tables.save(pa.table({"row": np.arange(200_000)}), tmp_path / "sorted.parquet", 2000)

    def mixedness(**options):
        loader = fl.DataLoader(fl.stream(path), mixing.BATCH_SIZE, shuffle=True, shuffle_buffer=2000, **options)
        return mixing.mixedness(np.concatenate([batch["row"] for batch in loader]), 10)

    assert mixing.mixedness(np.arange(256_000), 10) == pytest.approx(0.1)
    assert mixedness() < 0.15
    assert mixedness(shard_by="files") > 0.7


def test_the_check_of_packed_tokens_refuses_other_work():
    rng = np.random.default_rng(0)
    documents = [np.append(rng.integers(1, 9999, size), 0).astype(np.uint16) for size in rng.integers(30, 4000, 200)]
    tokens = corpus.Tokens.of(np.concatenate(documents))

    def packed(order):
        ids = np.concatenate([documents[number] for number in order]).astype(np.int64)
        return ids[: len(ids) // 1024 * 1024].reshape(-1, 1024)

    right = packed(rng.permutation(200)[:150])
    tokens.require_once(rng.permutation(right))
    for wrong, complaint in [
        (np.where(right == 7, 8, right), "no document has"),
        (np.concatenate([right, right[5:6]]), "twice"),
        (np.pad(right, [(0, 0), (50, 0)]), "padding"),
        (packed(range(150)), "does not shuffle"),
    ]:
        with pytest.raises(MismatchError, match=complaint):
            tokens.require_once(wrong)
