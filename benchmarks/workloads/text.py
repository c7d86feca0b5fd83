"""From a CSV file of reviews to their ids: read, lower, split, count, and number with a vocabulary of 25,000.

Each epoch does all of it anew. The ids come out unpadded, in blocks, so that little of the time is batching.
"""

import os
import shutil
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from benchmarks.sentences import WORDS, Sentences, spelled_words
from benchmarks.workload import Epochs, Limit, Workload

VOCABULARY, BLOCK = 25_000, 1000  # the first has 0 for padding and 1 for unknown words, as Keras has them


def write(folder: Path, rows: int = 50_000) -> None:
    """One word in ten has a capital."""
    import pyarrow as pa
    import pyarrow.csv

    ids, offsets, labels = Sentences.draw(rows, mean_length=230)
    rng = np.random.default_rng(0)
    words = spelled_words(rng)
    # Keras breaks ties by spelling, the others by first appearance: deal the spellings so that the two agree.
    present, first, counts = np.unique(ids, return_index=True, return_counts=True)
    by_spelling = np.lexsort((-words[present].argsort().argsort(), -counts))
    words[present[np.lexsort((first, -counts))]] = words[present[by_spelling]]
    forms = np.array([*words.tolist(), *(word.capitalize() for word in words.tolist())], object)
    tokens = forms[ids + len(words) * (rng.random(len(ids)) < 0.1)]
    texts = [" ".join(tokens[start:stop]) for start, stop in pairwise(offsets)]
    pyarrow.csv.write_csv(pa.table({"text": texts, "label": labels}), folder / "reviews.csv")


def block(ids, lengths, labels) -> dict:
    return {"ids": ids, "lengths": np.asarray(lengths, np.int64), "label": np.asarray(labels, np.int64)}


def rows_of(batch: dict) -> list[bytes]:
    rows = np.split(batch["ids"], batch["lengths"].cumsum()[:-1])
    return [label.tobytes() + row.tobytes() for label, row in zip(batch["label"], rows, strict=True)]


def with_feedline(folder: Path) -> Epochs:
    import feedline as fl
    from feedline.text import PAD, UNK, Field, LabelField, TabularDataset, Vocab

    def epoch(_):
        vocab = Vocab(VOCABULARY, specials=(PAD(), UNK()))
        text = Field("text", numericalizer=vocab, pretokenize_hooks=[str.lower], disable_batch_matrix=True)
        reviews = TabularDataset(folder / "reviews.csv", {"text": text, "label": LabelField("label", int)})
        for batch in fl.DataLoader(reviews, BLOCK):
            yield block(batch["text"].values, batch["text"].lengths, batch["label"])

    return epoch


def _count(batch: dict) -> dict:
    counts = Counter(chain.from_iterable(text.lower().split() for text in batch["text"]))
    return {"words": [list(counts)], "counts": [list(counts.values())]}


def _number(batch: dict, numbers: dict) -> dict:
    return {"ids": [[numbers.get(word, 1) for word in text.lower().split()] for text in batch["text"]]}


def with_datasets(folder: Path) -> Epochs:
    """Two batched maps on 2 processes: one counts, and one numbers. Splitting twice is quicker than storing words."""
    import datasets

    def epoch(_):
        shutil.rmtree(folder / "cache", ignore_errors=True)
        rows = datasets.Dataset.from_csv(str(folder / "reviews.csv"), cache_dir=str(folder / "cache"))
        options = {"batched": True, "num_proc": 2}
        counts = Counter()
        for part in rows.map(_count, batch_size=25_000, remove_columns=rows.column_names, **options):
            counts.update(dict(zip(part["words"], part["counts"], strict=True)))
        numbers = {word: number for number, (word, _) in enumerate(counts.most_common(VOCABULARY - 2), 2)}
        # A given fingerprint spares it hashing the vocabulary.
        rows = rows.map(
            _number, fn_kwargs={"numbers": numbers}, remove_columns="text", new_fingerprint="ids", **options
        )
        for table in rows.with_format("arrow").iter(BLOCK):
            ids = table["ids"].combine_chunks()
            yield block(ids.flatten().to_numpy().astype(np.int64, copy=False), ids.value_lengths(), table["label"])

    return epoch


def with_keras(folder: Path) -> Epochs:
    import keras
    import tensorflow as tf

    keras.config.disable_interactive_logging()

    def epoch(_):
        rows = tf.data.experimental.CsvDataset(str(folder / "reviews.csv"), [tf.string, tf.int64], header=True)
        rows = rows.batch(BLOCK).cache()
        layer = keras.layers.TextVectorization(VOCABULARY, standardize="lower", ragged=True)
        layer.adapt(rows.map(lambda text, label: text).prefetch(tf.data.AUTOTUNE))
        for ids, label in rows.map(lambda text, label: (layer(text), label), tf.data.AUTOTUNE).prefetch(2):
            yield block(ids.values.numpy(), ids.row_lengths(), label)

    return epoch


def with_podium(folder: Path) -> Epochs:
    import podium
    from podium.vocab import PAD, UNK

    def epoch(_):
        vocab = podium.Vocab(VOCABULARY, specials=(PAD(), UNK()))
        text = podium.Field("text", numericalizer=vocab, pretokenize_hooks=[str.lower], disable_batch_matrix=True)
        fields = {"text": text, "label": podium.LabelField("label", int)}
        reviews = podium.TabularDataset(str(folder / "reviews.csv"), fields)
        reviews.finalize_fields()
        for batch in podium.Iterator(reviews, BLOCK, shuffle=False):
            yield block(np.concatenate(batch.text), list(map(len, batch.text)), batch.label[:, 0])

    return epoch


def kernels_alone(folder: Path) -> list[Callable[[], object]]:
    """Each core splits, codes and counts its share of the reviews, which are in memory already."""
    import pyarrow.csv

    from feedline.kernels.words import count
    from feedline.text.coders import WordCoder

    texts = [text.encode() for text in pyarrow.csv.read_csv(folder / "reviews.csv")["text"].to_pylist()]
    data, offsets = np.frombuffer(b"".join(texts), np.uint8), np.cumsum([0, *map(len, texts)])

    def work(starts: range) -> None:
        words, (counts, order, rows) = WordCoder(lower=True), np.zeros((3, 2 * WORDS), np.int64)
        for start in starts:
            codes, lengths = words.split(data, offsets[start : start + BLOCK + 1])
            count(codes, lengths.cumsum() - lengths, lengths, counts, order, rows)

    cores = os.cpu_count() or 1
    return [partial(work, range(core * BLOCK, len(texts), cores * BLOCK)) for core in range(cores)]


WORKLOAD = Workload(
    summary="a CSV of 50k reviews, 11.5M words: read, lower, split, vocabulary of 25k, ids; no cache",
    write=write,
    feedline=with_feedline,
    peers={"HF datasets": with_datasets, "Keras": with_keras, "Podium": with_podium},
    limit=Limit("splitting and counting alone", kernels_alone),
    rows=rows_of,
    shuffled=False,
    target=15,
)
