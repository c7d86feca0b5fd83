"""A place in a remote file system. Only its `name` may be shown: the rest may hold credentials."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

_USER = re.compile(r"(?<=://)(?:[^/?#]*|[^/:?#]*:(?!\d+/)[^@]*)@")  # a password may hold a slash
# Before the "@" of these URLs stands no user, but a container, a bucket or a repository.
_CONTAINER = re.compile(r"(?:abfss?|az|wasbs?|oci)://[\w$.-]+@[^@]*|github://[\w.-]+:[\w.-]+@[^@]*")

# Parameters that grant access, and do not choose the data. They change whenever a URL is signed anew.
_SIGNATURE = re.compile(r"(.*signature|sig)=", re.IGNORECASE)
_TOKEN = re.compile(r"(?!.*(page|paging|next|prev|continu|cursor|resum|sync|start).*token=).*token=", re.IGNORECASE)
# These count as such only beside a signature or a token.
_TERMS = re.compile(
    r"(x-amz-.*|x-goog-.*|.*accessid|.*accesskeyid|expires|policy|key-pair-id|s[etpv]|sk([tesv]|oid|tid|dutid))=",
    re.IGNORECASE,
)


def is_url(name: str) -> bool:
    return re.match(r"\s*[A-Za-z][\w+.:-]+://", name) is not None


def checked_options(options: object) -> dict[str, Any]:
    if options is not None and not (isinstance(options, Mapping) and all(isinstance(key, str) for key in options)):
        found = type(options).__name__
        raise TypeError(f'storage_options must be a dict of names and values, such as {{"anon": True}}, not {found}')
    return dict(options or {})


@dataclass(frozen=True, eq=False, repr=False)
class Address:
    """`root` is the URL up to the path, without a final slash; `query` is empty or begins with "?"."""

    root: str
    parts: tuple[str, ...]
    query: str
    options: Mapping[str, Any]

    @classmethod
    def parse(cls, url: str, options: Mapping[str, Any] | None) -> "Address":
        scheme, _, rest = url.strip().partition("://")
        scheme = scheme.lower()
        if "::" in scheme or re.search(r"::[a-z]\w+://", rest):
            raise ValueError("URLs that are chained with :: cannot be read. Give the URL of the files themselves.")
        if scheme in ("s3", "s3a", "gs", "gcs", "hf") and re.match(r"[^/]*:[^@]*@", rest) and rest[:4] != "arn:":
            raise ValueError(f"{scheme}:// URLs cannot hold credentials. Give them in storage_options.")
        user = found[0] if (found := _USER.match(f"://{rest}", 3)) else ""
        rest = rest[len(user) :]
        # In an object store "?" is a wildcard, unless a parameter follows.
        mark = re.search(r"[?#]" if scheme in ("http", "https") else r"\?[\w.-]+=", rest)
        path, query = (rest[: mark.start()], rest[mark.start() :]) if mark else (rest, "")
        host, *parts = path.split("/")
        return cls(f"{scheme}://{user}{host}", tuple(parts), query, options or {})

    @property
    def scheme(self) -> str:
        return self.root.partition(":")[0]

    @property
    def url(self) -> str:
        return "/".join((self.root, *self.parts)) + self.query

    @property
    def name(self) -> str:
        """The URL without its user, password and query."""
        return "/".join((self.root if _CONTAINER.fullmatch(self.root) else self.site, *self.parts))

    @property
    def site(self) -> str:
        """The scheme and the host."""
        return f"{self.scheme}://{self.root.partition('://')[2].rpartition('@')[2]}"

    @property
    def resource(self) -> str:
        """The site, the path and the parameters that choose the data. They may be secret, so it is only for hashing."""
        items = self._parameters()
        if any(_SIGNATURE.match(item) or _TOKEN.match(item) for item in items):
            items = [item for item in items if not any(kind.match(item) for kind in (_SIGNATURE, _TOKEN, _TERMS))]
        return "&".join(["/".join((self.site, *self.parts)), *items])

    @property
    def container(self) -> str:
        return self.root.partition("://")[2].partition("@")[0] if _CONTAINER.fullmatch(self.root) else ""

    @property
    def has_token(self) -> bool:
        """Whether `resource` leaves out a token that might choose the data after all, as that of a shared link does."""
        items = self._parameters()
        return any(map(_TOKEN.match, items)) and not any(map(_SIGNATURE.match, items))

    def __repr__(self) -> str:
        return self.name

    def child(self, *names: str) -> "Address":
        return replace(self, parts=(*(self.parts if self.parts[-1:] != ("",) else self.parts[:-1]), *names))

    def connect(self) -> tuple[Any, str]:
        """The file system, which fsspec keeps for each process, and the path in it."""
        import fsspec

        # fsspec would take "::" in a file's name for a chain of URLs.
        system, _ = fsspec.core.url_to_fs(self.url.replace("::", "__"), **self.options)
        return system, system._strip_protocol(self.url)

    def system_class(self) -> type:
        import fsspec

        try:
            kind: type = fsspec.get_filesystem_class(self.scheme)
        except ImportError as error:
            raise ImportError(f"{self.scheme}:// URLs need a driver that is not installed. {error}") from None
        except ValueError:
            raise ValueError(f"fsspec knows no {self.scheme}:// URLs. Check the spelling.") from None
        return kind

    def require_driver(self) -> None:
        """Before a request, whose errors lose their text."""
        self.system_class()

    def _parameters(self) -> list[str]:
        """Those of the query, and those that aiohttp adds to it from the options."""
        added = self.options.get("params") or ()
        if isinstance(added, str):
            return [*self.query[1:].split("&"), *added.split("&")]
        pairs = added.items() if isinstance(added, Mapping) else added
        return [*self.query[1:].split("&"), *(f"{name}={value}" for name, value in pairs)]
