"""Fine-tune a pretrained text classifier on a CSV file, and score it on held-out rows.

python examples/fine_tuning.py reviews.csv [model] [learning rate]

The file has the columns `text` and `label`. The model is a name or a folder. It needs `transformers` and `torch`.
"""

import sys

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import feedline as fl

name = sys.argv[2] if len(sys.argv) > 2 else "distilbert/distilbert-base-uncased"
rate = float(sys.argv[3]) if len(sys.argv) > 3 else 5e-5
tokenizer = AutoTokenizer.from_pretrained(name)


def tokenize(batch):
    return {"input_ids": tokenizer(batch["text"], truncation=True)["input_ids"], "labels": batch["label"]}


reviews = fl.read(sys.argv[1]).encode_labels("label")
classes = reviews.classes["label"]
train, valid = reviews.map_batches(tokenize).cache().split([0.9, 0.1], stratify="labels")

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = AutoModelForSequenceClassification.from_pretrained(name, id2label=dict(enumerate(classes))).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=rate)

pad = {"input_ids": fl.Pad(tokenizer.pad_token_id, attention_mask="attention_mask")}
options = {"batch_size": 16, "bucket_by": "input_ids", "pad": pad, "output": "torch", "device": device}

model.train()
loader = fl.DataLoader(train, shuffle=True, **options)
for _ in range(3):
    for batch in loader:
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()

model.eval()
with torch.no_grad():
    right = sum(int((model(**b).logits.argmax(1) == b["labels"]).sum()) for b in fl.DataLoader(valid, **options))
print(f"accuracy {right / len(valid):.1%} on {len(valid)} held-out rows of {', '.join(map(str, classes))}")
