"""One rank of examples/train_ddp.py, which logs the rows that it gets and dies where it is told to.

observed_rank.py LOG_FOLDER FATAL_BATCH EXAMPLE [ARGUMENT ...]
"""

import json
import os
import runpy
import signal
import sys
from functools import partial
from itertools import count
from pathlib import Path

import torch.distributed as dist

import feedline as fl


def main() -> None:
    logs, fatal_batch, sys.argv = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    batch_numbers = count(1)

    class ObservedLoader(fl.DataLoader):
        def __iter__(self):
            epoch = self.epoch
            for batch in super().__iter__():
                if next(batch_numbers) == fatal_batch and rank == 1:
                    signal.raise_signal(signal.SIGKILL)
                with (logs / f"{rank}.jsonl").open("a") as log:
                    print(json.dumps({"epoch": epoch, "keys": batch["x"][:, 0].tolist()}), file=log)
                yield batch

    fl.DataLoader = ObservedLoader
    # torch's TCP store listens on every interface, so the ranks meet through a file.
    meeting = (logs / "store").as_uri()
    dist.init_process_group = partial(dist.init_process_group, init_method=meeting, rank=rank, world_size=world_size)
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
