"""`python -m tests.new_samples` writes the samples that a raised format version lacks, and never one that exists."""

import hashlib
import io
import pickle

from feedline.data import pickling
from feedline.data.datasets import stored
from feedline.formats.pieces import manifest
from feedline.loader import state
from tests import public, stored_manifest, stored_runs, stored_sources
from tests.stored_sources import SAMPLES

# Each is the one of the version before, opened and saved again.
PICKLES = ["sources", "packed-sources", "text", "image-pipelines", "loaders", "libai-loaders"]


def checksum(sample):
    total = hashlib.sha256()
    for name, path in sorted((path.relative_to(SAMPLES).as_posix(), path) for path in [sample, *sample.rglob("*")]):
        if path.is_file():
            total.update(name.encode() + path.read_bytes())
    return total.hexdigest()


def named_in(data):
    """Our classes and functions that a pickle names; also in the pickles that it holds, as it does of functions."""
    found = set()

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            value = super().find_class(module, name)
            if module.startswith("feedline") and public.is_ours(value):
                found.add(value)
            return load if value is pickle.loads else value

    def load(data):
        return Unpickler(io.BytesIO(data)).load()

    load(data)
    return found


def write_pickled_names(path):
    with stored_sources.inside(stored_sources.folder_of(pickling.VERSION)):
        files = [*SAMPLES.glob(f"*-v{pickling.VERSION}.pickle"), *SAMPLES.glob(f"*-v{pickling.VERSION}/*.pickle")]
        named = {value for file in files for value in named_in(file.read_bytes())}
    path.write_text("".join(sorted(f"{value.__module__} {value.__qualname__}\n" for value in named)))


def main():
    version = pickling.VERSION
    stored_sources.write_samples(stored_sources.folder_of(version))
    for name in PICKLES:
        if not (path := SAMPLES / f"{name}-v{version}.pickle").exists():
            earlier = pickle.loads((SAMPLES / f"{name}-v{version - 1}.pickle").read_bytes())
            path.write_bytes(pickle.dumps(earlier, protocol=5))
    if not (path := SAMPLES / f"loader-by-files-v{version}.pickle").exists():
        with stored_sources.inside(stored_sources.folder_of(version)), stored_sources.begun_by_files() as loader:
            path.write_bytes(pickle.dumps(loader, protocol=5))
    if not (path := SAMPLES / f"long-runs-v{state.VERSION}").exists():
        stored_runs.write_sample(path)
    if not (grouped := SAMPLES / f"grouped-runs-v{state.VERSION}").exists():
        stored_runs.write_grouped_sample(grouped, path)
    if not (path := SAMPLES / f"pickled-names-v{version}.txt").exists():
        write_pickled_names(path)
    if not (path := SAMPLES / f"cache-v{stored.VERSION}").exists():
        stored_sources.packed_and_skipping().cache(path, key="sample", on_error="skip")
    if not (path := SAMPLES / f"manifest-v{manifest.VERSION}").exists():
        stored_manifest.write_sample(path)
    for lock in SAMPLES.rglob("*.lock"):
        lock.unlink()
    sums = SAMPLES.with_suffix(".sha256")
    known = sums.read_text().split()
    with sums.open("a") as lines:
        lines.writelines(
            f"{checksum(path)} {path.name}\n" for path in sorted(SAMPLES.iterdir()) if path.name not in known
        )


if __name__ == "__main__":
    main()
