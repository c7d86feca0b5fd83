"""HTTP, through aiohttp: with each URL sent as it is written, and through the environment's proxies."""

import re
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

from feedline.storage.remote.drivers.generic import Body, Driver, Info, range_header, with_options


class HttpDriver(Driver):
    def describe(self) -> Info:
        """Asks for the first byte, since a URL that is signed for GET refuses HEAD."""
        response = self._wait(self._get(0, 1))
        body = self._opened(response, 0)
        body.close()
        is_index = response.url.path.endswith("/") and response.content_type == "text/html"
        return Info(True) if is_index else body.info._replace(encoding="")  # which may differ in each response

    def children(self) -> list[tuple[str, Info]]:
        """The links of an index page that lead one level down."""
        from html import unescape

        async def page() -> tuple[str, str]:
            async with await self._get(None, None) as response:
                return str(response.url), await response.text(errors="replace")

        url, text = self._wait(page())
        here, found = urlsplit(url), {}
        for _, link in re.findall(r"""<a\s[^>]*?href=(["'])(.*?)\1""", text, re.IGNORECASE):
            there = urlsplit(urljoin(url, unescape(link)))
            path = re.fullmatch("(.*)/([^/]+)(/?)", there.path)
            if path and there.netloc == here.netloc and _segments(path[1]) == _segments(here.path):
                found[path[2]] = Info(bool(path[3]))
        return [(name, info) for name, info in found.items() if name not in (".", "..")]

    def request(self, start: int, end: int | None, expected: Info) -> Body:
        return self._opened(self._wait(self._get(start, end)), start)

    def _connect(self) -> tuple[Any, str]:
        system, path = self._address.connect()
        # Not aiohttp's trust_env, which also sends the passwords of .netrc, and then refuses an Authorization header.
        request = _request if "trust_env" in system.client_kwargs else _proxied_request
        client = {"requote_redirect_url": False, "request_class": request, **system.client_kwargs}
        return with_options(system, client_kwargs=client), path

    def _opened(self, response: Any, start: int) -> Body:
        body = self._arriving(response.status, response.headers, response.content, response.release)
        if response.status != 416:
            return body
        body.close()
        return Body.past_the_end(start)

    async def _get(self, start: int | None, end: int | None) -> Any:
        import aiohttp

        # Offsets count the stored bytes, so nothing is decompressed. No overall timeout: a download may take hours.
        options = {"timeout": aiohttp.ClientTimeout(), **self._system.kwargs, "auto_decompress": start is None}
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"}
        if start is not None:
            options["headers"]["Range"] = range_header(start, end)
        url = self._system.encode_url(self._path)
        if not self._system.encoded:
            written = urlsplit(self._path)
            path = url.raw_path if {".", ".."} & set(written.path.split("/")) else written.path
            url = _with_target(url, path, written.query)
        session = await self._system.set_session()
        response = await session.get(url, **options)
        if response.status != 416:
            response.raise_for_status()
        return response


def _segments(path: str) -> list[str]:
    return [unquote(name) for name in path.split("/") if name]


def _with_target(url: Any, path: str, query: str) -> Any:
    """Escapes only what no URL may hold. aiohttp would also undo needless escapes, and so break a signature."""

    def escaped(text: str) -> str:
        return quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", text), "%/?:@!$&'()*+,;=", errors="surrogateescape")

    parts = {"scheme": url.scheme, "authority": url.raw_authority, "path": escaped(path)}
    return type(url).build(**parts, query_string=escaped(query), encoded=True)


def _request(method: str, url: Any, **options: Any) -> Any:
    """aiohttp calls this for each request, and so also for each redirect, whose URL it has left as it came."""
    import aiohttp

    return aiohttp.ClientRequest(method, _with_target(url, url.raw_path, url.raw_query_string), **options)


def _proxied_request(method: str, url: Any, proxy: Any = None, **options: Any) -> Any:
    from requests.utils import get_environ_proxies, select_proxy

    if proxy is None and (named := select_proxy(str(url), get_environ_proxies(str(url)))):
        found = type(url)(named if "://" in named else f"http://{named}")
        proxy = found if found.scheme in ("http", "https") else None  # aiohttp does not speak SOCKS
    return _request(method, url, proxy=proxy, **options)
