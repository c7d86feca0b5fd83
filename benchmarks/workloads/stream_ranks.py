"""One rank of 8 streams Parquet text from a store, and tokenises, packs and shuffles it. Each epoch is the next rank.

A rank takes a fixed count of steps, which the smallest share of any side can fill. No side keeps a file or a listing
between epochs. LitData and Zephon get buckets of their own, with the same files and their index.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks import bpe, corpus, store
from benchmarks.figure import Figure
from benchmarks.race import Result
from benchmarks.workload import Epochs, Limit, Shares, Workload

RANKS, FILES, ROWS_EACH, MEAN_WORDS = 8, 16, 4000, 285
LENGTH, BATCH_SIZE, BUFFER = 2048, 8, 10_000
FILLED = 0.95  # of an eighth of the tokens
HF = "HF datasets"


def write(folder: Path) -> None:
    corpus.write(folder, folder / "store/corpus", FILES, ROWS_EACH, MEAN_WORDS)


def steps_in(folder: Path) -> int:
    return int(FILLED * len(np.load(folder / "tokens.npy", "r")) / (RANKS * BATCH_SIZE * LENGTH))


def by_rank(folder: Path, batches: Callable[[int, int], Iterable]) -> Epochs:
    """`batches(rank, seed)` gives the ids of each batch."""
    import s3fs

    steps = steps_in(folder)

    def epoch(number):
        for system in s3fs.S3FileSystem._cache.values():
            system.invalidate_cache()
        return ({"input_ids": ids} for ids in islice(batches(number % RANKS, number // RANKS), steps))

    return epoch


def own_bucket(folder: Path, name: str) -> Path:
    return shutil.copytree(folder / "store/corpus", folder / "store" / name, copy_function=os.link)


def with_feedline(folder: Path) -> Epochs:
    import feedline as fl
    from feedline.lm import Tokenize

    tokenizer, steps = bpe.tokenizer_in(folder), steps_in(folder)

    def batches(rank, seed):
        documents = fl.stream("s3://corpus/*.parquet", storage_options=store.storage_options()).keep("text")
        # Built in each epoch, or it would remember every word of the corpus from the ranks before.
        packed = documents.map(Tokenize("text", tokenizer, eos=True)).pack("input_ids", LENGTH, split=True)
        sharing = {"shard": (rank, RANKS), "shard_by": "files", "steps": steps}
        with fl.DataLoader(packed, BATCH_SIZE, shuffle=True, seed=seed, pad=0, **sharing) as loader:
            yield from (batch["input_ids"].astype(np.int64) for batch in loader)

    return by_rank(folder, batches)


def with_datasets(folder: Path) -> Epochs:
    """One batched `map` tokenises and packs, in NumPy. As in run_clm.py, it drops each call's last few tokens.

    It has no workers, which only slow it down: the tokenizer takes all cores.
    """
    import datasets
    import torch
    from datasets.distributed import split_dataset_by_node

    datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0  # 5 s at the end of the files, which no long run would notice
    encode = bpe.tokenizer_in(folder).backend_tokenizer.encode_batch_fast

    def pack(texts):
        ids = np.fromiter(chain.from_iterable([*each.ids, corpus.END] for each in encode(texts)), np.int64)
        return {"input_ids": ids[: len(ids) // LENGTH * LENGTH].reshape(-1, LENGTH)}

    def batches(rank, seed):
        options = {"columns": ["text"], "storage_options": store.storage_options()}
        rows = datasets.load_dataset(
            "parquet", data_files="s3://corpus/*.parquet", split="train", streaming=True, **options
        )
        rows = split_dataset_by_node(rows, rank, RANKS).shuffle(seed=seed, buffer_size=BUFFER)
        packed = rows.map(pack, batched=True, input_columns="text", remove_columns="text")
        return (batch["input_ids"] for batch in torch.utils.data.DataLoader(packed, BATCH_SIZE))

    return by_rank(folder, batches)


def with_litdata(folder: Path) -> Epochs:
    """One lane for each rank, and the inline runner, which beats its threads: the tokenizer has its own."""
    import litdata
    from litdata.streaming.item_loader import ParquetLoader

    # Its quickest client, obstore, takes only HTTPS unless it is told otherwise, and LitData has no setting for that.
    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
    litdata.index_parquet_dataset(str(own_bucket(folder, "litdata")))
    backend = bpe.tokenizer_in(folder).backend_tokenizer
    tokenizer = SimpleNamespace(encode=backend.encode, encode_batch=backend.encode_batch_fast)
    given = store.storage_options()
    options = {"aws_access_key_id": given.pop("key"), "aws_secret_access_key": given.pop("secret"), **given}

    def batches(rank, seed):
        with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as cache:
            loader = ParquetLoader(columns=["text"])
            rows = litdata.StreamingDataset("s3://litdata", cache, loader, storage_options=options)
            pipeline = (
                litdata.Pipeline.from_dataset(rows, seed=seed, num_lanes=RANKS, world_size=RANKS, rank=rank)
                .tokenize(tokenizer, eos_token_id=corpus.END)
                .pack(LENGTH, drop_remainder=True)
                .batch(BATCH_SIZE, drop_last=True)
            )
            yield from (batch["input_ids"] for batch in pipeline)

    return by_rank(folder, batches)


def with_zephon(folder: Path) -> Epochs:
    """Chunks of a file's size, so that a rank downloads only its own files; and the runner that it chooses."""
    from zephon import Pipeline
    from zephon.build_index import build_index
    from zephon.io import Dataset
    from zephon.work import StaticMixtureWorkSource

    build_index("parquet", own_bucket(folder, "zephon"), progress=False)
    tokenizer = bpe.tokenizer_in(folder)

    def batches(rank, seed):
        with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as cache:
            dataset = Dataset.from_path("text", "s3://zephon", fmt="parquet")
            source = StaticMixtureWorkSource([dataset], {"text": 1.0}, ROWS_EACH, seed, shuffle_within_shard=True)
            pipeline = (
                Pipeline(source)
                .fetch(max_batch=1000)
                .prefetch()
                .tokenize(tokenizer, field="text", add_attention_mask=False, special_tokens="eos")
                .pack_flat(LENGTH, algorithm="wrap", emit_positions=False)
                .batch(BATCH_SIZE)
                .options(world_size=RANKS, global_rank=rank, aggregate_dir=f"{cache}/states")
                .options(auto_validation="off", io_options={"cache": {"enabled": True, "root": f"{cache}/files"}})
            )
            for batch in pipeline:
                yield np.array([record.payload["input_ids"] for record in batch.records], np.int64)

    return by_rank(folder, batches)


def tokenizer_alone(folder: Path) -> list[Callable[[], object]]:
    """On as many tokens as a rank takes."""
    import pyarrow.parquet as pq

    rows = np.count_nonzero(np.load(folder / "tokens.npy", "r")[: steps_in(folder) * BATCH_SIZE * LENGTH] == corpus.END)
    texts = pq.read_table(folder / "store/corpus", columns=["text"])["text"][:rows].to_pylist()
    return [partial(bpe.tokenize_only, bpe.tokenizer_in(folder), texts)]


def check(folder: Path, batches: list[dict[str, np.ndarray]]) -> None:
    corpus.Tokens.of(np.load(folder / "tokens.npy")).require_once(
        ids for batch in batches for ids in batch["input_ids"]
    )


def figures(folder: Path, results: Mapping[str, Result]) -> Iterator[Figure]:
    ours, share = results["feedline"], corpus.column_bytes(folder / "store/corpus", "text") / RANKS
    peers = (f"{name} {each.fetched_bytes / share:.2f}" for name, each in results.items() if each is not ours)
    detail = f"{ours.fetched_bytes / 1e6:.1f} MB / {share / 1e6:.1f} MB, in {ours.requests:.0f} requests"
    summary = "the bytes that a rank fetches / an eighth of the stored text"
    yield Figure(summary, ours.fetched_bytes / share, 1.1, "; ".join([detail, *peers]))
    for what, limit, seconds in [
        ("the time for a million tokens", 1 / 2.5, lambda result: 1e6 / LENGTH / result.rows_per_second),
        ("the time to the first batch", 2, lambda result: result.first_batch_seconds),
    ]:
        mine = seconds(ours)
        if HF in results:
            theirs = seconds(results[HF])
            yield Figure(f"{what} / that of {HF}", mine / theirs, limit, f"{mine:.3f} s / {theirs:.3f} s")
        else:
            yield Figure(f"{what} / that of {HF}", None, limit, f"{mine:.3f} s")


WORKLOAD = Workload(
    summary="a rank of 8 streams Parquet text from S3, 30 ms away: tokenise, shuffle, pack to rows of 2,048; batch 8",
    write=write,
    feedline=with_feedline,
    peers={HF: with_datasets, "LitData": with_litdata, "Zephon": with_zephon},
    limit=Limit("tokenising from memory, by encode_batch_fast", tokenizer_alone),
    shares=Shares(check, figures),
    target=2.5,
)
