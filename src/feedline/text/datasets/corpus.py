"""A published corpus: its usual fields, and its files, which are found on this machine or else downloaded."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from feedline.data.progress import progress
from feedline.errors import FeedlineError
from feedline.storage.publish import build_once, cache_folder
from feedline.text.dataset import Dataset
from feedline.text.field import Field
from feedline.text.labels import LabelField
from feedline.text.vocab import Vocab


class SentimentDataset(Dataset):
    """A corpus with the columns "text" and "label"."""

    TEXT_FIELD_NAME = "text"
    LABEL_FIELD_NAME = "label"

    @staticmethod
    def get_default_fields() -> dict[str, Field]:
        """New fields, as the corpus has by default: words split at white space with a `Vocab`, and a `LabelField`.

        >>> from feedline.text.datasets import SST
        >>> list(SST.get_default_fields())
        ['text', 'label']
        """
        return {"text": Field("text", numericalizer=Vocab()), "label": LabelField("label")}


@dataclass(frozen=True)
class Corpus:
    """Its archive unpacks to `folder`. The path `marker` within that shows that the corpus is there."""

    name: str
    url: str
    checksum: str
    folder: str
    marker: str

    def find(self) -> Path:
        if given := os.environ.get("FEEDLINE_DATA"):
            own = Path(given).expanduser() / self.name
            for folder in own / self.folder, own:
                if (folder / self.marker).exists():
                    return folder
        target = cache_folder() / "datasets" / self.name
        build_once(target, self._download, lambda path: (path / self.folder / self.marker).exists())
        return target / self.folder

    def _download(self, folder: Path) -> None:
        import pooch

        unpack = (pooch.Unzip if self.url.endswith(".zip") else pooch.Untar)(extract_dir=".")
        try:
            with _Bar(f"downloading {self.name}") as bar:
                downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 16)
                pooch.retrieve(self.url, self.checksum, "archive", folder, unpack, downloader)
        except (OSError, ValueError) as error:  # a failed request, or a wrong checksum
            raise FeedlineError(
                f"could not download {self.url}: {error}\nIf you have the archive, unpack it in a folder called "
                f'"{self.name}", and set FEEDLINE_DATA to the folder above that.'
            ) from error
        (folder / "archive").unlink()


class _Bar(ExitStack):
    """feedline's progress bar, in the shape that pooch drives. It sets `total` before the first update."""

    total = 0

    def __init__(self, label: str) -> None:
        super().__init__()
        self._label = label
        self._advance: Callable[[int], None] | None = None

    def update(self, amount: int) -> None:
        self._advance = self._advance or self.enter_context(progress(self._label, self.total or None))
        self._advance(amount)

    def reset(self) -> None:
        pass
