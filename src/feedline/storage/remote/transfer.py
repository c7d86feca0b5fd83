"""The bytes of one version of a remote file, over as many connections as it takes."""

import threading
from collections.abc import Iterator

from feedline.errors import DataError
from feedline.storage.remote.address import Address
from feedline.storage.remote.drivers import Body, Driver, Facts, driver
from feedline.storage.remote.retries import retried

_CHUNK_BYTES = 1 << 20


class Transfer:
    """For one thread at a time. Setting `stop` makes that thread give up."""

    def __init__(self, address: Address, facts: Facts, stop: threading.Event) -> None:
        self._address, self._facts, self._stop = address, facts, stop
        self._driver: Driver | None = None
        self._body: Body | None = None
        self._at = 0  # the byte that the body gives next

    def chunks(self, start: int, end: int | None) -> Iterator[bytes]:
        """Without `end`, a file of unknown size to its end. Every chunk that arrives earns a new round of retries."""
        while end is None or start < end:
            chunk = retried(self._address.name, lambda: self._next(start, end), self._stop, known=True)  # noqa: B023
            if not chunk:
                return
            start += len(chunk)
            yield chunk

    def close(self) -> None:
        body, self._body = self._body, None
        if body is not None:
            body.close()

    def _next(self, start: int, end: int | None) -> bytes:
        try:
            body = self._reaching(start, end)
            while True:
                before = self._at
                chunk = body.read(min(_CHUNK_BYTES, start - before or (end or start + _CHUNK_BYTES) - start))
                self._at += len(chunk)
                if not chunk and end is not None:
                    raise ConnectionResetError
                if before == start or not chunk:
                    return chunk
        except BaseException:
            self.close()
            raise

    def _reaching(self, start: int, end: int | None) -> Body:
        """A server that ignores ranges sends the whole file, so its response serves all the later reads too."""
        body = self._body
        if body is not None and (self._at <= start if body.end is None else self._at == start < body.end):
            return body
        self.close()
        self._driver = self._driver or driver(self._address, self._stop)
        body = self._body = self._driver.request(start, end, self._facts.size)
        self._at = body.start
        if body.facts.contradict(self._facts):
            problem = "the file changed since it was listed. Wait until it is written, then call read or stream again."
            raise DataError(problem, path=self._address.name)
        if body.start > start:
            raise ConnectionResetError
        return body
