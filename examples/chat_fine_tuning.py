"""Make packed fine-tuning batches from chats, with a loss only on what the assistant says.

python examples/chat_fine_tuning.py chats.jsonl [tokenizer]

Each line has `messages`, a list of objects with `role` and `content`. The tokenizer is the name or the folder of one
that has a chat template. It needs `transformers` and `torch`.
"""

import sys

import numpy as np
from transformers import AutoTokenizer

import feedline as fl

LENGTH, IGNORED = 256, -100

tokenizer = AutoTokenizer.from_pretrained(sys.argv[2] if len(sys.argv) > 2 else "HuggingFaceTB/SmolLM2-135M-Instruct")


def tokenize(row):
    def ids_of(messages, **options):
        return tokenizer.apply_chat_template(messages, return_dict=False, **options)

    messages = row["messages"]
    ids = np.array(ids_of(messages))
    # A chat's first token is never a label, so no chat learns to predict the next one in its sequence.
    labels = np.full_like(ids, IGNORED)
    for turn, message in enumerate(messages):
        if turn and message["role"] == "assistant":
            prompt, answered = ids_of(messages[:turn], add_generation_prompt=True), ids_of(messages[: turn + 1])
            if ids[: len(answered)].tolist() != answered:
                raise fl.DataError("this template rewrites earlier turns, so the answers cannot be found by length.")
            labels[len(prompt) : len(answered)] = ids[len(prompt) : len(answered)]
    return {"input_ids": ids, "labels": labels}


chats = fl.read(sys.argv[1]).map(tokenize).cache()
short = chats.filter(lambda row: len(row["input_ids"]) <= LENGTH)
packed = short.pack(["input_ids", "labels"], LENGTH, split=False)
print(f"chats: {len(short)}, and {len(chats) - len(short)} left out as over {LENGTH} tokens; sequences: {len(packed)}")

padding = {"input_ids": tokenizer.eos_token_id, "labels": IGNORED, "position_ids": 0, "segment_ids": 0}
pad = {name: fl.Pad(value, length=LENGTH) for name, value in padding.items()}

for batch in fl.DataLoader(packed, batch_size=2, shuffle=True, pad=pad, output="torch"):
    segments = batch.pop("segment_ids")
    # The rest is ready for model(**batch, use_cache=False), which tells the chats apart by their position_ids.
    print(f"batch of {tuple(segments.shape)}, {(segments > 0).float().mean():.0%} full; the loss is on:")
    print(tokenizer.decode(batch["labels"][batch["labels"] != IGNORED]))
