"""Tune a chat model on pairs of a chosen and a rejected answer, by direct preference optimisation.

python examples/preference_pairs.py pairs.jsonl [model] [learning rate]

Each line has `chosen` and `rejected`: two lists of messages that differ in their last answer. The model is a name or a
folder, and has a chat template. It needs `transformers` and `torch`.
"""

import copy
import sys

import torch
from torch.nn.functional import cross_entropy, logsigmoid
from transformers import AutoModelForCausalLM, AutoTokenizer

import feedline as fl
from feedline.lm import Causal, Chat

SIDES, COLUMNS, BETA = ("chosen", "rejected"), ("input_ids", "labels"), 0.1

name = sys.argv[2] if len(sys.argv) > 2 else "HuggingFaceTB/SmolLM2-135M-Instruct"
device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)
reference = copy.deepcopy(model).requires_grad_(False)
optimizer = torch.optim.AdamW(model.parameters(), lr=float(sys.argv[3]) if len(sys.argv) > 3 else 1e-6)

# With loss="last" a chat is always one row, so the sides stay in step. Skipping a bad record of one would part them.
sides = {side: fl.read(sys.argv[1]).flat_map(Chat(tokenizer, column=side, loss="last")) for side in SIDES}
pairs = fl.as_dataset({f"{side}_{column}": sides[side].column(column) for side in SIDES for column in COLUMNS})


def stacked(batch, rng):
    """The chosen rows and then the rejected ones, padded to one width."""
    return Causal()({column: [row for side in SIDES for row in batch[f"{side}_{column}"]] for column in COLUMNS})


def log_likelihoods(model, batch):
    """Of each row's answer."""
    logits = model(**{name: value for name, value in batch.items() if name != "labels"}).logits
    return -cross_entropy(logits[:, :-1].transpose(1, 2), batch["labels"][:, 1:], reduction="none").sum(1)


loader = fl.DataLoader(pairs, 4, shuffle=True, batch_fn=stacked, output="torch", device=device)
for epoch in range(2):
    for batch in loader:
        chosen, rejected = (log_likelihoods(model, batch) - log_likelihoods(reference, batch)).chunk(2)
        loss = -logsigmoid(BETA * (chosen - rejected)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.4f}, and {(chosen > rejected).float().mean():.0%} rank right")
