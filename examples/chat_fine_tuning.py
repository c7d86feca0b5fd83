"""Fine-tune a chat model on packed chats, with a loss only on what the assistant says.

python examples/chat_fine_tuning.py chats.jsonl [model] [tokens in a sequence]

Each line has `messages`, or another layout that `Chat` knows. The model is a name or a folder, and has a chat template.
It needs `transformers` and `torch`.
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import feedline as fl
from feedline.lm import Causal, Chat, show

name = sys.argv[2] if len(sys.argv) > 2 else "HuggingFaceTB/SmolLM2-135M-Instruct"
length = int(sys.argv[3]) if len(sys.argv) > 3 else 1024
device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5)

chats = fl.read(sys.argv[1]).flat_map(Chat(tokenizer), on_error="skip")
packed = chats.pack(["input_ids", "labels"], length, split=False, too_long="truncate")
loader = fl.DataLoader(packed, 2, shuffle=True, batch_fn=Causal(), output="torch", device=device)
show(chats[0], tokenizer)

losses = []
for epoch in range(2):
    for batch in loader:
        optimizer.zero_grad()
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        print(f"epoch {epoch}: loss {losses[-1]:.4f}")
