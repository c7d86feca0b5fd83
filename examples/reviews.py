"""Turn review text into padded batches of word ids, with and without buckets of like length.

python examples/reviews.py reviews.csv

The file has the columns `text` and `label`.
"""

import sys
from collections import Counter

import feedline as fl

PADDING, UNKNOWN = 0, 1

reviews = fl.read(sys.argv[1])
counts = Counter(word for text in reviews.column("text") for word in text.lower().split())
vocabulary = {word: i for i, (word, _) in enumerate(counts.most_common(25_000), start=2)}


def tokenize(row):
    return {"input_ids": [vocabulary.get(word, UNKNOWN) for word in row["text"].lower().split()], "label": row["label"]}


tokenized = reviews.map(tokenize).cache()  # tokenised once, not once an epoch
pad = {"input_ids": fl.Pad(PADDING, attention_mask="attention_mask")}

for name, bucket_by in [("shuffled", None), ("bucketed", "input_ids")]:
    loader = fl.DataLoader(tokenized, batch_size=10, shuffle=True, bucket_by=bucket_by, pad=pad)
    masks = [batch["attention_mask"] for batch in loader]
    words, positions = sum(mask.sum() for mask in masks), sum(mask.size for mask in masks)
    print(f"{name}: {words} words in {positions} positions, {1 - words / positions:.1%} padding")
