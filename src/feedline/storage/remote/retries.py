"""Making requests: many at once, again after a failure, and saying why one failed.

A driver's own messages quote URLs, headers and signatures, so none of their text is passed on, nor the exceptions.
"""

import errno
import os
import random
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from contextvars import copy_context
from functools import partial
from typing import Any, NamedTuple, TypeVar

from feedline.errors import FeedlineError
from feedline.executors.ahead import ahead, result_of, unless_stopped
from feedline.executors.threads import Pool

T = TypeVar("T")
R = TypeVar("R")

THREADS = 8
DELAYS = (0.1, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 30.0)
_RETRIES_UNANSWERED = 3  # for a server that has never answered, whose name may be misspelt
_LONGEST_DELAY = 60.0
_NETWORK = re.compile(r"Connect|Timeout|Payload|Incomplete|Streaming|TransportError|HTTPClientError")
_jitter = random.SystemRandom()  # not the global generator, which is the user's and is seeded alike on all ranks


class Stopped(FeedlineError):
    """The file was closed while a request was under way."""


class _Failure(NamedTuple):
    error: Exception
    temporary: bool = False
    answered: bool = True
    wait: float = 0.0


def retried(name: str, call: Callable[[], T], stop: threading.Event | None = None, *, answered: bool = False) -> T:
    """Call until it succeeds or fails for good. `answered` says that the server has answered before."""
    stop = stop or threading.Event()
    attempt = 0
    while not stop.is_set():
        try:
            return call()
        except FeedlineError:
            raise
        except Exception as error:
            failure = _diagnose(error, name)
        answered = answered or failure.answered
        if not failure.temporary or attempt >= (len(DELAYS) if answered else _RETRIES_UNANSWERED):
            if attempt:
                failure.error.add_note(f"feedline tried {attempt + 1} times.")
            raise failure.error
        stop.wait(min(_LONGEST_DELAY, max(failure.wait, DELAYS[attempt] * _jitter.uniform(0.75, 1.25))))
        attempt += 1
    raise Stopped


def _diagnose(error: Exception, name: str) -> _Failure:
    causes = list(_causes(error))
    kinds = " ".join(kind.__name__ for cause in causes for kind in type(cause).__mro__)
    status = next(filter(None, map(_status, causes)), 0)
    number = next((cause.errno for cause in causes[::-1] if isinstance(cause, OSError) and cause.errno), 0)
    detail = f"HTTP {status}" if status else type(error).__name__
    if not status and number in errno.errorcode and "SSL" not in kinds:
        detail += f", {os.strerror(number)}"

    if status == 407 or re.search("Client(Http)?Proxy", kinds):
        problem = (
            f"The proxy fails ({detail}). Check HTTP_PROXY and HTTPS_PROXY, with their user and password, or name the "
            "server in NO_PROXY"
        )
        return _Failure(ConnectionError(errno.EIO, problem, name), status not in (403, 407), answered=False)
    if status in (401, 403) or re.search("PermissionError|Credential", kinds):
        problem = f"Access is refused ({detail}). Check the credentials in storage_options or the environment"
        return _Failure(PermissionError(errno.EACCES, problem, name))
    if status in (408, 429, 500, 502, 503, 504, 520, 522, 524):
        problem = f"The server keeps failing ({detail}). Try again later"
        return _Failure(ConnectionError(errno.EIO, problem, name), True, wait=max(map(_retry_after, causes)))
    if not status and _NETWORK.search(kinds) and not re.search("Certificate|CertVerification", kinds):
        problem = f"The connection keeps failing ({detail}). Check the address and the network"
        return _Failure(ConnectionError(errno.EIO, problem, name), True, answered=False)
    if status in (404, 410) or isinstance(error, FileNotFoundError):
        return _Failure(FileNotFoundError(errno.ENOENT, "No such file or folder", name))
    if isinstance(error, TypeError) and (option := re.search(r"unexpected keyword argument '(\w+)'", str(error))):
        return _Failure(TypeError(f'the driver for {name} has no option "{option[1]}". Check storage_options.'))
    return _Failure(OSError(errno.EIO, f"The request failed ({detail}). Check the URL and storage_options", name))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):  # a chain may be a circle
        if error is not None:
            yield error
            error = error.__cause__


def _status(error: BaseException) -> int:
    """The HTTP status in an error of aiohttp, gcsfs, botocore, requests or httpx; or else 0."""
    response: Any = getattr(error, "response", None)
    found = (
        vars(error).get("status") or vars(error).get("code"),
        response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None,
        getattr(response, "status_code", None),
    )
    return next((status for status in found if isinstance(status, int) and status >= 300), 0)


def _retry_after(error: BaseException) -> float:
    headers = getattr(error, "headers", None) or getattr(getattr(error, "response", None), "headers", None)
    seconds = str((headers or {}).get("Retry-After", ""))
    return float(seconds) if seconds.isdecimal() else 0.0


def map_concurrently(
    call: Callable[[T], R], items: Iterable[T], stop: threading.Event | None = None, threads: int = THREADS
) -> list[R]:
    """Like `map`, on threads and in this context. At the end `stop` is set, so that after an error the others end."""
    stop = stop or threading.Event()
    with closing(Pool(threads)) as pool:
        try:
            calls = (partial(copy_context().run, call, item) for item in items)
            jobs = (pool.submit(partial(unless_stopped, stop.is_set, each) if threads else each) for each in calls)
            return [result_of(job) for job in ahead(jobs, lambda: 32 * threads)]
        finally:
            stop.set()
