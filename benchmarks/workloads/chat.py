"""Chats, from JSON Lines to packed batches with labels on the answers. Nothing is cached between epochs."""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks import bpe
from benchmarks.sentences import Sentences, spelled_words
from benchmarks.workload import Epochs, Limit, Workload

CHATS, LENGTH, BATCH_SIZE = 10_000, 4096, 4
SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]  # in the order of their ids
END_OF_TURN, IGNORED = 2, -100
COLUMNS = ("input_ids", "labels", "position_ids", "seq_idx")


def write(folder: Path) -> None:
    """One to three answers a chat; a BPE of 32,000 tokens that is trained on them; Qwen 2.5's template."""
    rng = np.random.default_rng(0)
    words, turns = spelled_words(rng).astype(object), rng.integers(1, 4, CHATS)
    ids, offsets, _ = Sentences.draw(turns.sum(), mean_length=165)
    pairs = [np.split(words[ids[start:stop]], [1 + (stop - start) // 5]) for start, stop in pairwise(offsets)]
    texts = [" ".join(text) for pair in pairs for text in pair]
    messages = [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]
    chats = (messages[start:stop] for start, stop in pairwise([0, *2 * turns.cumsum()]))
    (folder / "chats.jsonl").write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))

    template = (Path(find_spec("trl").origin).parent / "chat_templates/qwen2_5.jinja").read_text("utf-8")
    named = {"pad_token": SPECIALS[0], "eos_token": SPECIALS[END_OF_TURN], "chat_template": template}
    bpe.train(folder, texts[:8000], SPECIALS, **named)


def chats_of(batch: dict) -> list[bytes]:
    """Each chat's ids and labels, but for the label that TRL puts on the newline after the end of a turn."""
    ids, labels, positions, documents = (batch[name].ravel() for name in COLUMNS)
    labels = np.where(np.roll(ids, 1) == END_OF_TURN, IGNORED, labels)
    table = np.stack([ids, labels, positions], 1)
    return [chat.tobytes() for chat in np.split(table, np.flatnonzero(np.diff(documents)) + 1) if chat[:, 0].any()]


def with_feedline(folder: Path) -> Epochs:
    import feedline as fl
    from feedline.lm import Causal, Chat

    tokenizer = bpe.tokenizer_in(folder)

    def epoch(number):
        chats = fl.read(folder / "chats.jsonl").flat_map(Chat(tokenizer))
        packed = chats.pack(["input_ids", "labels"], LENGTH, split=False, too_long="truncate")
        for batch in fl.DataLoader(packed, BATCH_SIZE, shuffle=True, seed=number, batch_fn=Causal(), output="torch"):
            yield {name: batch[name] for name in COLUMNS}

    return epoch


def with_trl(folder: Path) -> Epochs:
    """SFTTrainer's own preparation and loader. It needs a model, which is tiny and never runs."""
    import datasets
    import transformers
    import trl

    tokenizer = bpe.tokenizer_in(folder)
    sizes = {"hidden_size": 2, "intermediate_size": 2, "num_hidden_layers": 1, "num_attention_heads": 1}
    options = {"packing": True, "max_length": LENGTH, "assistant_only_loss": True, "dataset_num_proc": 2}
    options |= {"per_device_train_batch_size": BATCH_SIZE, "use_cpu": True, "bf16": False, "report_to": "none"}

    def epoch(number):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            chats = datasets.Dataset.from_json(str(folder / "chats.jsonl"), cache_dir=scratch)
            model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes))
            arguments = trl.SFTConfig(scratch, seed=number, **options)
            trainer = trl.SFTTrainer(model, arguments, train_dataset=chats, processing_class=tokenizer)
            for batch in trainer.get_train_dataloader():
                yield {name: batch[name] for name in COLUMNS}

    return epoch


def tokenizer_alone(folder: Path) -> list[Callable[[], object]]:
    tokenizer = bpe.tokenizer_in(folder)
    chats = [json.loads(line)["messages"] for line in (folder / "chats.jsonl").read_text().splitlines()]
    texts = tokenizer.apply_chat_template(chats, tokenize=False)
    return [partial(bpe.tokenize_only, tokenizer, texts)]


WORKLOAD = Workload(
    summary="10k chats of about 600 tokens from JSONL: template, tokens, labels, packed to 4,096; batch 4",
    write=write,
    feedline=with_feedline,
    peers={"TRL": with_trl},
    limit=Limit("tokenising the rendered chats, by encode_batch_fast", tokenizer_alone),
    rows=chats_of,
    packed=True,
    target=2.3,
)
