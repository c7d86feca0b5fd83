"""Train a tagger on sentences with a tag for each word: two ragged columns, each padded with its own value.

python examples/tagging.py sentences.jsonl

Each line has `tokens` and `tags`, two lists of strings of one length. It needs `torch`.
"""

import sys
from collections import Counter

import torch

import feedline as fl

PADDING, UNKNOWN, IGNORED = 0, 1, -100

sentences = fl.read(sys.argv[1]).encode_labels("tags")
train, valid = sentences.split([0.9, 0.1])
counts = Counter(word for words in train.column("tokens") for word in words)
vocabulary = {word: i for i, word in enumerate((word for word in counts if counts[word] > 1), start=2)}


def loader_of(rows, shuffle):
    rows = rows.map(lambda row: {"ids": [vocabulary.get(word, UNKNOWN) for word in row["tokens"]], "tags": row["tags"]})
    pad = {"ids": PADDING, "tags": IGNORED}
    return fl.DataLoader(rows.cache(), max_tokens=512, bucket_by="ids", shuffle=shuffle, pad=pad, output="torch")


torch.manual_seed(0)
embed = torch.nn.Embedding(len(vocabulary) + 2, 32, padding_idx=PADDING)
window = torch.nn.Conv1d(32, len(sentences.classes["tags"]), kernel_size=3, padding=1)
optimizer = torch.optim.Adam([*embed.parameters(), *window.parameters()], lr=0.02)


def scores(batch):
    return window(embed(batch["ids"]).transpose(1, 2))


loader = loader_of(train, shuffle=True)
for _ in range(5):
    for batch in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(scores(batch), batch["tags"], ignore_index=IGNORED).backward()
        optimizer.step()

right = words = 0
for batch in loader_of(valid, shuffle=False):
    right += int((scores(batch).argmax(1) == batch["tags"]).sum())
    words += int((batch["tags"] != IGNORED).sum())
print(f"accuracy {right / words:.1%} on {words} held-out words")
