"""Pretrain on two corpora, straight from their files. Each rank fetches, tokenises and packs only its own share.

torchrun --nproc-per-node 3 examples/pretraining.py WEB CODE tokenizer.json checkpoint.pt --eos 0

WEB and CODE are paths, globs or URLs such as "s3://corpus/web/*.parquet", with a column "text". --eos is the id that
ends a document. Kill the job at any time, and run it again on any number of ranks: no token is lost or repeated.
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # if first imported after the group is made, it keeps gloo's threads alive into the exit
from tokenizers import Tokenizer
from torch.nn.functional import cross_entropy

import feedline as fl
from feedline.lm import Causal, Tokenize

CONTEXT, BATCH_SIZE, STEPS_A_CHECKPOINT = 128, 5, 20


def sequences(source: str, tokenize: Tokenize) -> fl.Stream:
    documents = fl.stream(source).keep("text")  # of Parquet files, no other column is fetched
    return documents.map(tokenize).pack("input_ids", CONTEXT, split=True)


def train(web: str, code: str, tokenize: Tokenize, words: int, checkpoint: Path, steps: int) -> None:
    # Weights count rows, so packing first makes them count tokens. Each corpus goes on lap after lap.
    mixed = fl.mix({"web": sequences(web, tokenize), "code": sequences(code, tokenize)}, {"web": 7, "code": 3})
    sharing = {"shard": "auto", "shard_by": "files", "gather_state": True}
    loader = fl.DataLoader(mixed, BATCH_SIZE, shuffle=True, steps=steps, batch_fn=Causal(), output="torch", **sharing)

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(words, 32), torch.nn.Linear(32, words))  # yours goes here
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)

    replica = torch.nn.parallel.DistributedDataParallel(model)
    with loader:
        for batch in loader:
            logits = replica(batch["input_ids"][:, :-1])
            loss = cross_entropy(logits.flatten(0, 1), batch["labels"][:, 1:].flatten())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if loader.step % STEPS_A_CHECKPOINT == 0:
                states = {name: part.state_dict() for name, part in parts.items()}  # on every rank, since it gathers
                consumed = torch.tensor([loader.consumed[name] for name in ("web", "code")])
                dist.all_reduce(consumed)
                if dist.get_rank() == 0:
                    torch.save(states, draft := checkpoint.with_suffix(".draft"))
                    draft.replace(checkpoint)  # a kill while writing leaves the last checkpoint whole
                    print(f"step {loader.step}: loss {loss.item():.2f}, sequences of web and code {consumed.tolist()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in "web", "code", "tokenizer", "checkpoint":
        parser.add_argument(name)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--eos", type=int, required=True)
    parser.add_argument("--words", type=int, default=50_304, help="the size of the model's vocabulary")
    given = parser.parse_args()
    dist.init_process_group("gloo")
    tokenize = Tokenize("text", Tokenizer.from_file(given.tokenizer), eos=given.eos)
    train(given.web, given.code, tokenize, given.words, Path(given.checkpoint), given.steps)
    dist.destroy_process_group()
