"""S3, Google Cloud Storage and Azure, whose files have keys and whose folders are only the keys' beginnings.

So a folder may have the name "", "." or "..", as in "data//a.csv", and a file may have the name of a folder.
"""

from typing import Any

from feedline.storage.remote.drivers.generic import Body, Driver, Info, range_header, with_options

_CONNECTIONS = 64  # botocore allows 10, and a rank reads from more pieces than that at once


class BucketDriver(Driver):
    def describe(self) -> Info:
        self._system.invalidate_cache(self._path)
        entry = self._system.info(self._path)
        # A folder that was made by hand has an empty object to mark it, which some drivers call a file.
        return Info(True) if entry["name"].endswith("/") and not entry.get("size") else Info.of(entry)

    def children(self) -> list[tuple[str, Info]]:
        bucket, key, _ = self._system.split_path(self._path)
        key, url = key.rstrip("/"), self._address.child("").name
        slashes = len(url) - len(url.rstrip("/"))  # from the URL, since drivers strip them from the path
        prefix = key + "/" * (slashes if key else slashes - 1)
        listed = self._wait(self._list(bucket, prefix), patient=True)
        inside = [(key[len(prefix) :], info) for key, info in listed if key.startswith(prefix)]
        found = [(name.removesuffix("/"), info) for name, info in inside if name]
        folders = {name: Info(True) for name, info in found if info.folder}
        # Some tools mark a folder with an empty file of its name.
        files = [(name, info) for name, info in found if not info.folder and (info.size or name not in folders)]
        return [*files, *folders.items()]

    async def _list(self, bucket: str, prefix: str) -> list[tuple[str, Info]]:
        """The keys that begin with `prefix`, each cut after its next slash."""
        raise NotImplementedError


class S3Driver(BucketDriver):
    def request(self, start: int, end: int | None, expected: Info) -> Body:
        bucket, key, version = self._system.split_path(self._path)
        extra = self._system.req_kw | ({"VersionId": version} if version else {})
        try:
            call = self._system._call_s3("get_object", Bucket=bucket, Key=key, Range=range_header(start, end), **extra)
            response = self._wait(call)
        except OSError as error:
            if getattr(error.__cause__, "response", {}).get("Error", {}).get("Code") != "InvalidRange":
                raise
            return Body.past_the_end(start)
        status, headers = (response["ResponseMetadata"][name] for name in ("HTTPStatusCode", "HTTPHeaders"))
        return self._arriving(status, headers, response["Body"], response["Body"].close)

    def _connect(self) -> tuple[Any, str]:
        system, path = self._address.connect()
        return with_options(system, config_kwargs={"max_pool_connections": _CONNECTIONS, **system.config_kwargs}), path

    async def _list(self, bucket: str, prefix: str) -> list[tuple[str, Info]]:
        entries = [(entry["name"], Info.of(entry)) async for entry in self._system._iterdir(bucket, prefix=prefix)]
        return [(name[len(bucket) + 1 :] + "/" * info.folder, info) for name, info in entries]


class GcsDriver(BucketDriver):
    def _block(self, start: int, end: int, expected: Info) -> bytes:
        if not expected.encoding:
            return super()._block(start, end, expected)
        # The store sends the stored bytes to a client that accepts gzip. aiohttp does, but then unpacks them.
        system = with_options(self._system, session_kwargs={**self._system.session_kwargs, "auto_decompress": False})
        data: bytes = system.cat_file(self._path, start=start, end=end)
        return data

    async def _list(self, bucket: str, prefix: str) -> list[tuple[str, Info]]:
        files, folders = await self._system._do_list_objects(bucket, prefix=prefix)
        # Older releases of gcsfs leave the bucket out of a name whose key begins with a slash.
        found = [(entry["name"].removeprefix(f"{bucket}/"), Info.of(entry)) for entry in files]
        return found + [(key, Info(True)) for key in folders]


class AzureDriver(BucketDriver):
    def _block(self, start: int, end: int, expected: Info) -> bytes:
        if not expected.encoding:
            return super()._block(start, end, expected)
        container, key, version = self._system.split_path(self._path)

        async def stored() -> Any:
            async with self._system.service_client.get_blob_client(container, key) as client:
                blob = await client.download_blob(start, end - start, version_id=version, decompress=False)
                return await blob.readall()

        return bytes(self._wait(stored(), patient=True))

    async def _list(self, bucket: str, prefix: str) -> list[tuple[str, Info]]:
        async with self._system.service_client.get_container_client(bucket) as client:
            blobs = [blob async for blob in client.walk_blobs(prefix, include=["metadata"])]
        entries = await self._system._details(blobs)
        return [(blob.name, Info.of(entry)) for blob, entry in zip(blobs, entries, strict=True)]
