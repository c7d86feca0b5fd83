"""Running a script in a fork of a Python that has imported torch, numba and pyarrow, and never feedline.

Those imports take most of a short script's time. A test of imports, of hash seeds or of what those libraries read from
the environment needs a new process instead.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from functools import cache

IMPORTS = "numba", "pyarrow", "torch._dynamo", "torch.distributed.run"  # an optimiser imports the third


def run(*arguments, cwd=None, env=None, fails=False) -> subprocess.CompletedProcess:
    """As `python script ...` or `python -m module ...`, with its output as text. It must end as `fails` says."""
    arguments, server = list(map(str, arguments)), _server()
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as errors:
        job = [arguments, os.path.abspath(cwd or "."), dict(env or os.environ), out.name, errors.name]  # noqa: PTH100
        print(json.dumps(job), file=server.stdin, flush=True)
        child = int(server.stdout.readline())
        try:
            status = int(server.stdout.readline())
        except BaseException:  # as at the test's time limit
            os.kill(child, signal.SIGTERM)  # unlike a kill, this lets torchrun end its ranks
            _server.cache_clear()
            raise
        done = subprocess.CompletedProcess(arguments, status, out.read(), errors.read())
    assert bool(status) == fails, done.stdout + done.stderr
    return done


@cache
def _server() -> subprocess.Popen:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = subprocess.Popen([sys.executable, "-P", __file__], env=os.environ | {"OMP_NUM_THREADS": "1"}, **pipes)
    atexit.register(lambda: (server.kill(), server.communicate()))
    return server


def _next_job() -> list:
    """Returns only in a fork, once for each line of the input."""
    for line in sys.stdin:
        if not (child := os.fork()):
            return json.loads(line)
        print(child, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    os._exit(0)


def _become(arguments, folder, environment, *outputs) -> None:
    for number, path in enumerate([os.devnull, *outputs]):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        del sys.modules[sys.argv[0]]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        sys.path.insert(0, os.path.dirname(arguments[0]))  # noqa: PTH120
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    for name in IMPORTS:
        importlib.import_module(name)
    gc.freeze()
    _become(*_next_job())
