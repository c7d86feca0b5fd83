"""Pretrains from an S3 store with DDP, saving as it goes. Rank 1 kills itself after the step that is given."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import tokenizers
import torch
import torch.distributed as dist

import feedline as fl
from feedline.lm import Tokenize

LENGTH, BATCH_SIZE, STEPS, SAVE_EVERY = 32, 4, 150, 10


def marked(row, rng):
    """Each token gets a mark that tells its document's laps apart."""
    return {**row, "mark": np.full(len(row["input_ids"]), rng.integers(1 << 62))}


def documents(url, options, folder):
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    rows = fl.stream(url, storage_options=options).keep("text").map(Tokenize("text", tokenizer))
    return rows.random_map(marked)


def main(folder, url, options, fatal_step):
    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    packed = documents(url, options, folder).pack(["input_ids", "mark"], LENGTH, split=True)
    shared = {"shard": "auto", "shard_by": "files", "gather_state": True, "shuffle_buffer": 50}
    loader = fl.DataLoader(packed, BATCH_SIZE, True, steps=STEPS, pad=0, output="torch", **shared)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Embedding(1 << 16, 2))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    if (folder / "checkpoint.pt").exists():
        saved = torch.load(folder / "checkpoint.pt")
        model.load_state_dict(saved["model"])
        loader.load_state_dict(saved["loader"])
    with loader, (folder / f"log-{world}-{rank}.jsonl").open("w", buffering=1) as log:
        for batch in loader:
            model(batch["input_ids"].long()).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            print(json.dumps([loader.step, *(batch[name].tolist() for name in ("input_ids", "mark"))]), file=log)
            if loader.step % SAVE_EVERY == 0:
                saved = {"model": model.state_dict(), "loader": loader.state_dict()}
                if rank == 0:
                    torch.save(saved, folder / "checkpoint.pt")
            if (rank, loader.step) == (1, fatal_step):
                os.kill(os.getpid(), signal.SIGKILL)
    dist.barrier()
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3]), int(sys.argv[4]))
