"""examples/pretraining.py under a real torchrun."""

import re
from pathlib import Path

import pytest

import feedline as fl
from tests.launch import launch

EXAMPLE = Path(__file__).parents[2] / "examples/pretraining.py"


@pytest.mark.slow
def test_it_learns_a_mix_on_three_ranks_and_goes_on_with_two(tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    words = [f"w{n}" for n in range(40)]
    model = tokenizers.models.WordLevel({word: n for n, word in enumerate([*words, "<|endoftext|>"])}, unk_token="w0")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    for name, own in ("web", words[:20]), ("code", words[20:]):
        rows = [{"text": " ".join(own[n % 7 :] * 5), "url": str(n)} for n in range(600)]
        fl.write(rows, tmp_path / name / "part.parquet", shards=12)
    checkpoint = tmp_path / "checkpoint.pt"

    def run(ranks, steps):
        (folder := tmp_path / f"job{ranks}").mkdir()
        paths = [tmp_path / name for name in ("web", "code", "tokenizer.json")]
        options = [f"--steps={steps}", "--eos=40", "--words=41"]
        output = launch(ranks, folder, EXAMPLE, *paths, checkpoint, *options, forked=ranks == 3)
        return re.findall(r"step (\d+): loss (\S+), sequences of web and code (.*)", output)

    [(step, first_loss, counts)] = run(3, 30)
    assert (step, counts) == ("20", "[210, 90]")
    [(step, loss, counts)] = run(2, 40)
    assert (step, counts) == ("40", "[350, 150]")
    assert float(loss) < float(first_loss)
