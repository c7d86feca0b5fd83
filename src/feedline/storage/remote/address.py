"""A place in a remote file system. Only its `name` may be shown: the rest may hold credentials."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

_USER = re.compile(r"(?<=://)(?:[^/?#]*|[^/:?#]*:(?!\d+/)[^@]*)@")  # a password may hold a slash
_SIGNATURE = re.compile(
    r"(x-amz-.*|x-goog-.*|.*signature|.*token|.*accessid|.*accesskeyid|expires|policy|key-pair-id|sig|s[etpv]|sk\w+)=",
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
        return "/".join((f"{self.scheme}://{self.root.partition('://')[2].rpartition('@')[2]}", *self.parts))

    @property
    def resource(self) -> str:
        """The URL without credentials and signature. Other parameters may be secret too, so it is only for hashing."""
        return "&".join([self.name, *(item for item in self.query[1:].split("&") if not _SIGNATURE.match(item))])

    def __repr__(self) -> str:
        return self.name

    def child(self, *names: str) -> "Address":
        return replace(self, parts=(*(self.parts if self.parts[-1:] != ("",) else self.parts[:-1]), *names))

    def connect(self) -> tuple[Any, str]:
        """The file system, which fsspec keeps for each process, and the path in it."""
        import fsspec

        system, path = fsspec.core.url_to_fs(self.url, **self.options)
        return system, path

    def require_driver(self) -> None:
        import fsspec

        try:
            fsspec.get_filesystem_class(self.scheme)
        except ImportError as error:
            raise ImportError(f"{self.scheme}:// URLs need a driver that is not installed. {error}") from None
        except ValueError:
            raise ValueError(f"fsspec knows no {self.scheme}:// URLs. Check the spelling.") from None
