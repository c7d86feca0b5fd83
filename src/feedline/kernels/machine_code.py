"""Where compiled kernels are kept. Unlike numba's own cache, it is also read where it cannot be written."""

import hashlib
import inspect
import pickle
import secrets
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import platformdirs
from numba.core import config, serialize
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

# The processor that `feedline compile` builds for: the x86-64 level that has AVX2, and what LLVM calls its parts.
PORTABLE_CPU = "x86-64-v3"
PORTABLE_FEATURES = "+avx,+avx2,+bmi,+bmi2,+crc32,+cx16,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sse4.2,+xsave"

TURN_SECONDS = 30  # that a process waits for another to compile a kernel, since that one may have been stopped

_SUFFIX = ".code"
_HERE = Path(__file__).parent
_SHARED = "compiler.py", "intrinsics.py", "jit.py", "parse/kinds.py"  # what every kernel's code may depend on
_SHARED_BY_IMAGES = "image/dct.py", "image/lanes.py"


def folders() -> list[Path]:
    """Code is looked for in all of these, and saved in the first that can be written."""
    if config.CACHE_DIR:
        return [Path(config.CACHE_DIR) / "feedline"]
    return [_HERE / "__pycache__", platformdirs.user_cache_path("feedline-kernels")]


def writable_folder() -> Path | None:
    for folder in folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None


def saved(folder: Path, module: str = "") -> int:
    """How many kernels the folder holds; or of those of one module, such as "image.jpeg"."""
    return len(list(folder.glob(f"{module}{'.' * bool(module)}*{_SUFFIX}")))


def portable_settings() -> dict[str, str]:
    """The environment in which a process compiles portable code; none if this processor could not run that."""
    settings = {"NUMBA_CPU_NAME": PORTABLE_CPU, "NUMBA_CPU_FEATURES": PORTABLE_FEATURES}
    return settings if _runs_portable(get_host_cpu_features()) else {}


def _runs_portable(features: str) -> bool:
    return set(PORTABLE_FEATURES.split(",")) <= set(features.split(","))


class MachineCode:
    """A function's compiled code, with the methods that numba asks of a cache.

    Each list of types has a file of its own. Of the processes that lack one, such as a job's ranks, one compiles it.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._turn = ExitStack()

    @property
    def cache_path(self) -> str:
        return str(folders()[0])

    def in_turn(self, compile: Callable[[Any], Any], types: Any) -> Any:
        """Call numba's `compile`, which loads or else compiles and saves; then let the other processes go on."""
        with global_compiler_lock, self._turn:
            return compile(types)

    def load_overload(self, types: Any, context: Any) -> Any:
        if (found := self._load(types, context)) is not None or (folder := writable_folder()) is None:
            return found
        with suppress(OSError):  # as on a file system without locks, where each process compiles
            self._turn.enter_context(_turn(folder / f"{self._name(types, context.codegen().magic_tuple())}.lock"))
        return self._load(types, context)

    def _load(self, types: Any, context: Any) -> Any:
        triple, _, features = host = context.codegen().magic_tuple()
        for processor in [host, (triple, PORTABLE_CPU, PORTABLE_FEATURES)] if _runs_portable(features) else [host]:
            for folder in folders():
                with suppress(OSError):
                    content = (folder / self._name(types, processor)).read_bytes()
                    stamp, code = content[:32], content[32:]
                    if stamp == self._stamp(code):
                        rtsys.initialize(context)  # all that the code needs of numba's start-up, which is slow
                        return CompileResult._rebuild(context, *pickle.loads(code))
        return None

    def save_overload(self, types: Any, result: Any) -> None:
        folder = writable_folder()
        if folder is None or result.library.has_dynamic_globals:  # addresses, which hold only in this process
            return
        name, code = self._name(types, result.codegen.magic_tuple()), serialize.dumps(result._reduce())
        partial = folder / f"{name}.{secrets.token_hex(8)}"
        try:
            partial.write_bytes(self._stamp(code) + code)
            partial.replace(folder / name)
        except OSError:  # a full disk must not end the job
            partial.unlink(missing_ok=True)

    def _name(self, types: Any, processor: tuple[str, ...]) -> str:
        tools = sysconfig.get_config_var("SOABI"), sys.version_info[:2], numba.__version__, llvmlite.__version__
        key = repr((str(types), processor, tools, config.BOUNDSCHECK, int(config.OPT)))
        digest = hashlib.blake2b(key.encode(), digest_size=12).hexdigest()
        module = self._function.__module__.removeprefix("feedline.kernels.")
        return f"{module}.{self._function.__name__}.{digest}{_SUFFIX}"

    def _stamp(self, code: bytes) -> bytes:
        """Differs if the file is damaged, or was compiled from another source."""
        return hashlib.sha256(_sources(inspect.getfile(self._function)) + code).digest()


@contextmanager
def _turn(lock: Path) -> Iterator[None]:
    """Not by filelock, whose release waits for a fork on another thread, while that fork waits for the compiler."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    deadline = time.monotonic() + TURN_SECONDS
    with lock.open("ab") as file:
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.02)
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()


@cache
def _sources(path: str) -> bytes:
    shared = _SHARED + _SHARED_BY_IMAGES * (Path(path).parent == _HERE / "image")
    return hashlib.sha256(b"".join(file.read_bytes() for file in [Path(path), *map(_HERE.joinpath, shared)])).digest()
