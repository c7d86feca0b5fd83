"""Single requests to a file system: what is at an address, what a folder holds, and a range of a file.

fsspec's `cat_file` gives a range whole or not at all, does not say of which version, and may unpack it on the way. Its
`ls` tidies slashes. So the best known stores are asked through their driver's own client.
"""

import threading

from feedline.storage.remote.address import Address
from feedline.storage.remote.drivers.buckets import AzureDriver, GcsDriver, S3Driver
from feedline.storage.remote.drivers.generic import Driver
from feedline.storage.remote.drivers.http import HttpDriver
from feedline.storage.remote.drivers.hub import HubDriver

# By class and not by scheme, since a user may register any file system for a scheme.
_BY_CLASS: dict[str, type[Driver]] = {
    "AzureBlobFileSystem": AzureDriver,
    "GCSFileSystem": GcsDriver,
    "HfFileSystem": HubDriver,
    "HTTPFileSystem": HttpDriver,
    "S3FileSystem": S3Driver,
}


def driver(address: Address, stop: threading.Event | None = None) -> Driver:
    names = (parent.__name__ for parent in address.system_class().__mro__)
    kind = next((_BY_CLASS[name] for name in names if name in _BY_CLASS), Driver)
    return kind(address, stop or threading.Event())
