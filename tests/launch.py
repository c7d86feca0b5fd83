"""Running a script under a real torchrun, with gloo on the loopback interface, or a function in a fork."""

import multiprocessing
import os
import signal
import sys
from pathlib import Path

import torch.distributed

from tests import warm

ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    "OMP_NUM_THREADS": "1",
}


def launch(ranks: int, folder: Path, *script, fails: bool = False, forked: bool = False) -> str:
    """Gives what the job printed. `folder` must be new to it.

    `forked` ranks share the launcher's imports, which take most of a short job's time. They also share its hash seed,
    so ranks that must agree need a job that is not forked too.
    """
    launcher = ["-m", "torch.distributed.run", *["--run-path", "--start-method=fork"] * forked]
    launcher += [f"--nproc-per-node={ranks}", "--max-restarts=0"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder / 'rendezvous'}"]
    launcher += ["--local-addr=127.0.0.1"]
    paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[1])]))
    done = warm.run(*launcher, *script, env=os.environ | ENVIRONMENT | {"PYTHONPATH": paths}, fails=fails)
    return done.stdout + done.stderr


def leave() -> None:
    """End a rank at once. Meshes and trainers keep their groups, whose threads can abort the interpreter's exit."""
    torch.distributed.barrier()
    if multiprocessing.parent_process() is None:  # a forked rank ends so anyway, once the launcher has its result
        os._exit(0)


def in_fork(work):
    """What `work` returns in a forked child, or its error's text."""
    ours, theirs = multiprocessing.Pipe()
    if not (child := os.fork()):
        try:
            theirs.send(work())
        except Exception as error:
            theirs.send(f"{type(error).__name__}: {error}")
        finally:
            os._exit(0)
    try:
        assert ours.poll(60), "the child hangs"
        return ours.recv()
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
