"""The cluster that feedline starts where there is none."""

import ipaddress
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.leftovers import wait_for_end

SCRIPT = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background inherits it as ignored
import signal, time, feedline as fl
handler = lambda *_: None
signal.signal(signal.SIGTERM, handler)
loader = fl.DataLoader(fl.as_dataset(range(100)).map(lambda n: 2 * n), 10, executor="ray", num_workers=1)
assert [sum(batch.sum() for batch in loader) for _ in range(2)] == [9900, 9900]
assert signal.getsignal(signal.SIGTERM) is handler
next(iter(loader))
print("running", flush=True)
if input() == "close":
    loader.close()
    print("closed", flush=True)
    input()
    print(next(iter(loader)).size, flush=True)
"""


@pytest.mark.parametrize("end", ["close", "exit", signal.SIGINT, signal.SIGKILL])
def test_it_stays_on_loopback_and_leaves_nothing(end):
    with tempfile.TemporaryDirectory(prefix="fl") as folder:
        environment = os.environ | {"TMPDIR": folder, "RAY_TMPDIR": folder, "RAY_ADDRESS": ""}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", SCRIPT], env=environment, text=True, **pipes) as job:
            assert job.stdout.readline() == "running\n"
            family = psutil.Process(job.pid).children(recursive=True)
            assert "raylet" in [process.name() for process in family]
            assert not [process for process in family if "dashboard.py" in " ".join(process.cmdline())]
            sockets = [each for process in [psutil.Process(job.pid), *family] for each in process.net_connections()]
            assert sockets
            for each in sockets:
                assert ipaddress.ip_address(each.laddr.ip.removeprefix("::ffff:")).is_loopback
            if isinstance(end, str):
                print(end, file=job.stdin, flush=True)
            else:
                job.send_signal(end)
            assert not wait_for_end([process.pid for process in family])
            if end == "close":
                assert job.communicate("\n")[0] == "closed\n10\n"
        assert (job.returncode == 0) == isinstance(end, str)
        assert not list(Path(folder).glob("fl*"))
