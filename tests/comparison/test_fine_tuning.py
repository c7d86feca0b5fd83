"""examples/fine_tuning.py with a real tokenizer and model, which are small and made here."""

import csv
import runpy
import sys
from pathlib import Path

import numpy as np
import torch
from transformers import BertConfig, BertModel, BertTokenizer

FILLER = ["the", "film", "was", "really", ",", "and"]


def test_a_model_learns_the_labels_of_a_csv(tmp_path, monkeypatch, capsys):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", *FILLER]
    BertTokenizer({word: number for number, word in enumerate(words)}, model_max_length=32).save_pretrained(tmp_path)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertModel(
        BertConfig(vocab_size=len(words), max_position_embeddings=32, initializer_range=0.2, **sizes)
    ).save_pretrained(tmp_path)
    rng = np.random.default_rng(0)
    with (tmp_path / "reviews.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        for word, label in [("Good", "pos"), ("Bad", "neg")] * 300:
            writer.writerow([" ".join([word, *rng.choice(FILLER, rng.integers(40))]), label])

    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "reviews.csv"), str(tmp_path), "3e-3"])
    made = runpy.run_path(str(Path(__file__).parents[2] / "examples/fine_tuning.py"), run_name="__main__")
    assert capsys.readouterr().out == "accuracy 100.0% on 60 held-out rows of neg, pos\n"
    assert made["train"].column("input_ids").lengths.max() == 32
