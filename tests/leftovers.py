"""What worker processes could leave behind."""

import os
import time
from pathlib import Path

import psutil


def running(pids):
    """Those of the processes that have not ended."""

    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [pid for pid in pids if alive(pid)]


def wait_for_end(pids):
    deadline = time.monotonic() + 30
    while running(pids) and time.monotonic() < deadline:
        time.sleep(0.02)
    return running(pids)


def held():
    """This process's children, and its count of descriptors, which is all that keeps shared memory alive."""
    process = psutil.Process()
    handles = process.num_handles() if os.name == "nt" else process.num_fds()
    return {child.pid for child in process.children()}, handles


def shared_files():
    """How many of feedline's files of shared memory this process has open. Only Linux shows that."""
    return sum("memfd:feedline" in os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())
