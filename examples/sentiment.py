"""Train a bag-of-words sentiment model on the Stanford Sentiment Treebank, and test it on the dev split.

python examples/sentiment.py

It needs PyTorch. The treebank is read from $FEEDLINE_DATA/sst, or else downloaded.
"""

import torch

from feedline.text import BucketIterator, Field, LabelField, SingleBatchIterator, Vocab
from feedline.text.datasets import SST

vocab = Vocab(min_freq=2)
fields = {"text": Field("text", numericalizer=vocab, pretokenize_hooks=[str.lower]), "label": LabelField("label")}
train, dev, _ = SST.get_dataset_splits(fields)
train.finalize_fields()

torch.set_num_threads(1)  # more only slow a model this small
model = torch.nn.EmbeddingBag(len(vocab), 2, mode="sum", padding_idx=vocab.get_padding_index())
torch.nn.init.zeros_(model.weight)
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)

batches = BucketIterator(train, 32, bucket_sort_key=lambda example: len(example.text[1]), output="torch")
for _ in range(4):
    for text, label in batches:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(text), label[:, 0]).backward()
        optimizer.step()

((text, label),) = SingleBatchIterator(dev, output="torch")
accuracy = (model(text).argmax(dim=1) == label[:, 0]).float().mean()
print(f"accuracy {accuracy:.1%} on {len(dev)} dev sentences")
