"""Packed batches, in a real model and from a real tokenizer."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

import feedline as fl

LENGTH, IGNORED = 256, -100


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_packed_batch_has_the_loss_of_its_documents_one_by_one(attention, shared):
    def labelled(row):
        ids = (row["input_ids"] % 512).tolist()
        return {"input_ids": ids, "labels": [IGNORED, *ids[1:]]}

    documents = fl.read(shared / "megatron/ag_news_prompt_inputs_document.bin")[:20].map(labelled)
    padding = {"input_ids": 0, "labels": IGNORED, "position_ids": 0, "segment_ids": 0}
    packed = documents.pack(["input_ids", "labels"], LENGTH, split=False)
    (batch,) = fl.DataLoader(packed, len(packed), pad=padding, output="torch")
    segments = batch.pop("segment_ids")
    assert segments.max() > 2
    assert (segments == 0).any()

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    # Large weights, so that attending to another document shows in the loss.
    config = LlamaConfig(vocab_size=512, initializer_range=0.5, attn_implementation=attention, **sizes)
    model = LlamaForCausalLM(config).double().requires_grad_(False)

    total = targets = 0
    for row in documents:
        ids = torch.tensor([row["input_ids"]])
        total += model(ids, labels=ids).loss.item() * (ids.numel() - 1)
        targets += ids.numel() - 1
    assert model(**batch, use_cache=False).loss.item() == pytest.approx(total / targets, rel=1e-6)
    del batch["position_ids"]
    assert model(**batch, use_cache=False).loss.item() != pytest.approx(total / targets, rel=1e-4)


def test_the_chat_example_learns_from_the_assistant_s_words_alone(shared):
    path = shared / "tables/chat_toy.jsonl"
    example = Path(__file__).parents[2] / "examples/chat_fine_tuning.py"
    online = os.environ | {"HF_HUB_OFFLINE": "0"}  # it fetches its tokenizer
    done = subprocess.run([sys.executable, example, path], capture_output=True, text=True, env=online, timeout=240)
    assert done.returncode == 0, done.stderr
    summary, shape, learned = done.stdout.split("\n", 2)
    assert summary == "chats: 4, and 1 left out as over 256 tokens; sequences: 1"
    assert shape.startswith("batch of (1, 256), 95% full")
    messages = [
        message for line in path.read_text("utf-8").splitlines()[:4] for message in json.loads(line)["messages"]
    ]
    answers = [f"{message['content']}<|im_end|>" for message in messages if message["role"] == "assistant"]
    assert learned.strip().splitlines() == answers
