"""The examples that tune a chat model. The first fetches SmolLM2, and runs beside TRL."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import datasets
import pytest
import torch
import transformers
import trl

from tests.comparison.test_chat_templates import model_tokenizer, said

EXAMPLES = Path(__file__).parents[2] / "examples"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run(monkeypatch, example, *arguments):
    monkeypatch.setattr(sys, "argv", ["", *map(str, arguments)])
    return runpy.run_path(str(EXAMPLES / example), run_name="__main__")


@pytest.mark.timeout(900)
def test_the_chat_example_has_the_labels_and_the_first_loss_of_trl(shared, tmp_path, monkeypatch, capsys):
    fetch = f"import huggingface_hub as h; h.snapshot_download({MODEL!r}, allow_patterns=['*.json', 'model.*'])"
    subprocess.run([sys.executable, "-c", fetch], env=os.environ | {"HF_HUB_OFFLINE": "0"}, check=True)
    lines = (shared / "tables/chat_toy.jsonl").read_text("utf-8").splitlines()[:4]
    (tmp_path / "chats.jsonl").write_text("\n".join(lines), "utf-8")
    ours = run(monkeypatch, "chat_fine_tuning.py", tmp_path / "chats.jsonl", MODEL, 160)
    assert f"⟦{json.loads(lines[0])['messages'][-1]['content']}<|im_end|>⟧" in capsys.readouterr().out
    first, second = ours["losses"]  # an epoch is one batch
    assert second < first

    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    options = {"assistant_only_loss": True, "per_device_train_batch_size": 4, "max_steps": 1, "save_strategy": "no"}
    arguments = trl.SFTConfig(tmp_path, use_cpu=True, bf16=False, gradient_checkpointing=False, **options)
    chats = datasets.Dataset.from_list([json.loads(line) for line in lines])
    trainer = trl.SFTTrainer(model, arguments, train_dataset=chats, processing_class=ours["tokenizer"])
    end, newline = ours["tokenizer"].encode("<|im_end|>\n")

    def without_newlines(row):
        pairs = zip([None, *row["labels"]], row["labels"], strict=False)
        return {"labels": [-100 if pair == (end, newline) else pair[1] for pair in pairs]}

    trainer.train_dataset = trainer.train_dataset.map(without_newlines)
    for name in "input_ids", "labels":
        assert ours["chats"].column(name).tolist() == list(trainer.train_dataset[name])
    theirs = trainer.train().training_loss
    print(f"first loss: {first:.6f}, and TRL's {theirs:.6f}")
    assert first == pytest.approx(theirs, rel=1e-4)


def test_the_preference_example_learns_to_rank_the_answers(tmp_path, monkeypatch, capsys):
    tokenizer = model_tokenizer("qwen3")
    tokenizer.save_pretrained(tmp_path)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained(
        tmp_path
    )
    with (tmp_path / "pairs.jsonl").open("w") as file:
        for number in range(16):
            prompt = [said("user", "Hi"), said("assistant", "Hello"), said("user", "?" * number)]
            pair = {
                "chosen": [*prompt, said("assistant", "Yes")],
                "rejected": [*prompt, said("assistant", "No, never")],
            }
            print(json.dumps(pair), file=file)
    made = run(monkeypatch, "preference_pairs.py", tmp_path / "pairs.jsonl", tmp_path, 1e-2)
    printed = capsys.readouterr().out.splitlines()
    assert (printed[0], printed[-1][-15:]) == ("epoch 0: loss 0.6931, and 0% rank right", "100% rank right")
    answers = [tokenizer.decode(row[row != -100]).split("\n")[-1] for row in made["batch"]["labels"]]
    assert answers == ["Yes<|im_end|>"] * 4 + ["No, never<|im_end|>"] * 4
