"""A source of every kind and format, and the samples of them in samples/every-source-v*.

Such a folder has the data files, the cache that reading them made, a pickle of each source, and a loader's state in
each. Its paths are relative, so it works from a copy.
"""

import json
import os
import pickle
import shutil
import tempfile
import warnings
from collections import deque
from contextlib import chdir, contextmanager
from functools import reduce
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyarrow as pa

import feedline as fl
from feedline import image, lm, text
from feedline.data.datasets import adapters
from feedline.formats import decoded
from tests.lm import tokenizing

SAMPLES = Path(__file__).resolve().parent / "samples"
FOLDER = SAMPLES / "every-source-v1"
MODIFIED = 10**18  # a pickle holds its files' times, which git does not keep
ROWS = [{"n": n, "ids": list(range(n, n + 1 + n % 3)), "word": "ab"[n % 2]} for n in range(9)]
TABLE = {"a": [1, None, 3, 4, 5], "b": [0.5, 1.5, 2.5, 3.5, 4.5], "y": [["u"], ["v", "u"], [], ["u"], ["v"]]}
STAGES = [(0, {"a": 1, "b": 0}), (3, {"a": 1, "b": 2})]
FEATURES = {"n": fl.FixedLenFeature((), "int64", 0), "ids": fl.VarLenFeature("int64")}

FILES = {
    "csv": ("files/rows.csv", fl.CSV({"n": "int16"})),
    "csv-gzip": ("files/rows.csv.gz", None),
    "jsonl": ("files/rows.jsonl", fl.JSONL(columns=["n", "ids"])),
    "lines": ("files/rows.csv", fl.Lines()),
    "parquet": ("files/rows.parquet", fl.Parquet()),
    "arrow": ("files/rows.arrow", fl.Arrow()),
    "tfrecord": ("files/rows.tfrecord", fl.TFRecord(FEATURES)),
    "tar": ("files/rows.tar", fl.Tar()),
    "tokens": ("files/tokens.npy", fl.Tokens()),
    "text-folder": ("files/classes", fl.TextFolder()),
    "image-folder": ("files/classes", fl.ImageFolder()),
}
LARGE = ["csv", "csv-gzip", "jsonl", "lines", "parquet", "tfrecord", "tar"]


def read_as_large(name):
    with mock.patch.object(decoded, "SMALL_BYTES", 0):
        return fl.read(*FILES[name])


def large_table():
    with mock.patch.object(adapters, "JOINED_BYTES", 0):
        return fl.as_dataset(pa.concat_tables([pa.Table.from_pylist(ROWS)] * 2))


def hooked_text():
    field = text.Field(
        "word",
        numericalizer=text.Vocab(specials=(text.PAD(), text.EOS(), text.MASK(), text.SEP())),
        pretokenize_hooks=[text.preproc.RegexReplace([("a", "a c d")])],
        posttokenize_hooks=[text.preproc.remove_stopwords(["c"])],
    )
    return text.TabularDataset("files/rows.csv", {"word": field}).with_index("row")


def text_with_podiums_names(view):
    """The ready hooks are added after loading, and are made without their libraries, which `make test` lacks."""
    field, hooks = text.Field("word", numericalizer=text.Vocab()), text.preproc
    own = SimpleNamespace(name="size", preprocess=text.LabelField("size", pretokenize_hooks=len).preprocess)
    rows = view(text.TabularDataset("files/rows.csv", {"word": (field, own)}, sort_key=len))
    rows.finalize_fields()
    with mock.patch.multiple(
        hooks, _normalizer=mock.Mock(), _stemmer=mock.Mock(), _lemmatizer=mock.Mock(), spacy_pipeline=mock.Mock()
    ):
        field.add_pretokenize_hook(hooks.SpacySentencizer())
        for hook in hooks.MosesNormalizer(), hooks.NLTKStemmer(), hooks.SpacyLemmatizer():
            field.add_posttokenize_hook(hooks.as_posttokenize_hook(hook))
    rows.made_by = text.datasets.ExampleFactory([field]), text.datasets.ExampleFormat.CSV
    return rows.with_index("row")


def with_tokenizer(make):
    """The transform holds the JSON that version 0 of `tokenizers` writes, since only that opens in both versions."""
    transform = make(tokenizing.tokenizer())
    transform._encoder._json = json.dumps(tokenizing.spec(["<s>", "</s>"]))
    return transform


def chats():
    chat = with_tokenizer(lambda tokenizer: lm.Chat(tokenizer, template_kwargs={"eos_token": "</s>"}))
    return fl.stream("files/rows.jsonl").cast({"n": str}).rename({"n": "prompt", "word": "completion"}).flat_map(chat)


def documents():
    return fl.stream(*FILES["jsonl"]).keep("ids")


def no_w3(row):
    if "w3" in row["text"]:
        raise fl.DataError("the third word")
    return True


def twice(row):
    return [row, row]


def long_documents(too_long):
    with warnings.catch_warnings(action="ignore"):
        return fl.as_dataset(ROWS).keep("ids").pack("ids", 2, split=False, too_long=too_long)


def more(name):
    """The path of a file that the first samples did not have. It is written if it is absent."""
    if not Path("more").exists():
        Path("more/images").mkdir(parents=True)
        np.savez("more/rows.npz", n=np.arange(9))
        np.save("more/rows.npy", np.arange(18).reshape(9, 2))
        records = [{"file_name": f"{n}.pgm", "id": n, "height": 1, "width": n + 1} for n in range(6)]
        for n in range(6):
            Path(f"more/images/{n}.pgm").write_bytes(b"P5 %d 1 255 " % (n + 1) + bytes(n + 1))
            Path(f"more/images/{n}.txt").write_text(str(n))
        Path("more/images/metadata.csv").write_text("file_name,n\n" + "".join(f"{n}.pgm,{n}\n" for n in range(6)))
        boxes = [{"image_id": 1, "category_id": 0, "bbox": [0, 0, 1, 1]}]
        document = {"images": records, "annotations": boxes, "categories": [{"id": 0, "name": "dot"}]}
        Path("more/coco.json").write_text(json.dumps(document))
        for path in Path("more").rglob("*"):
            os.utime(path, ns=(MODIFIED, MODIFIED))
    return f"more/{name}"


def line_lengths(file):
    yield {"length": [len(line) for line in file]}


class Squares:
    """As an array of h5py's or Zarr's."""

    shape, dtype, __array__ = (9,), np.dtype("int64"), None

    def __getitem__(self, rows):
        return np.arange(9)[rows] ** 2


def described_images():
    with mock.patch("feedline.formats.folders.format.find_spec"):  # the sizes are not read, so Pillow is not needed
        format = fl.ImageFolder(beside={"text": ".txt"}, path=True, sizes=True)
    return fl.read(more("images"), format).keep("image", "text", "n")


def upside_down(pixels, rng):
    return pixels[::-1]


def annotated():
    pixels = np.arange(180, dtype=np.uint8).reshape(5, 3, 4, 3)
    rows = {"image": pixels, "mask": pixels[..., 0], "boxes": [[[1, 1, 3, 2]]] * 5, "tags": [[7]] * 5, "tall": [5] * 5}
    scales = image.ScaleJitter(6, (1, 2)), image.RandomShortestSize([5, 6]), image.Resize(("tall", 6), cover=True)
    turns = image.RandomVerticalFlip(), image.RandomRotation(9), image.RandomAffine(9, shear=5)
    options = {"masks": "mask", "boxes": "boxes", "box_labels": "tags", "mask_fill": 0, "annotated": "stored"}
    return fl.as_dataset(rows).map(image.Pipeline("image", *scales, *turns, image.CenterCrop(5), **options))


def augmented():
    colours = image.ColorJitter(0.4, 0.4, 0.2, 0.1), image.RandomGrayscale(), image.RandomSolarize(128)
    policy = image.RandomChoice([image.RandAugment(), [image.TrivialAugmentWide(), image.Apply(upside_down)]])
    views = image.Views(one=policy, two=(2, [image.RandomApply(colours), image.GaussianBlur(3)]))
    pixels = np.arange(180, dtype=np.uint8).reshape(5, 3, 4, 3)
    return fl.as_dataset({"image": pixels}).map(image.Pipeline("image", views, image.RandomErasing()))


def packed_and_skipping():
    """The source of the cache folder in samples/cache-v2."""
    rows = fl.concat([fl.as_dataset({"ids": [[1, 2], [3]]}), fl.as_dataset({"ids": [[4, 500, 6], [7], [8, 9]]})])
    return rows.pack("ids", 3, split=True).cast({"ids": "int8"})


def published():
    """A zip of Parquet that is partitioned, and has the names of its labels."""
    if not Path("files/published.zip").exists():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "year=2024").mkdir()
            fl.write(fl.as_dataset(ROWS).encode_labels("word"), Path(folder, "year=2024", "train.parquet"))
            shutil.make_archive("files/published", "zip", folder)
        os.utime("files/published.zip", ns=(MODIFIED, MODIFIED))
    return "files/published.zip", fl.Parquet(partitions=True)


SOURCES = {
    **{f"read-{name}": lambda name=name: fl.read(*FILES[name]) for name in FILES},
    **{f"read-large-{name}": lambda name=name: read_as_large(name) for name in LARGE},
    **{f"stream-{name}": lambda name=name: fl.stream(*FILES[name]) for name in FILES},
    "read-published": lambda: fl.read(*published(), split="train"),
    "stream-published": lambda: fl.stream(*published(), split="train"),
    "stream-dropping": lambda: fl.stream(*FILES["parquet"], index="files/_feedline").with_index("row").drop("row"),
    "stream-url": lambda: fl.stream("file://files/rows.jsonl"),
    "text-hooks": hooked_text,
    "text-indexed": lambda: text_with_podiums_names(lambda ds: text.datasets.create_view(ds, [4, 0, 2, 2, 1])),
    "text-sliced": lambda: text_with_podiums_names(lambda ds: text.datasets.create_view(ds, slice(None, None, -1))),
    "text-joined": lambda: text_with_podiums_names(lambda ds: text.datasets.DatasetConcatView([ds, ds])),
    "text-sst": lambda: text.datasets.SST("files/trees.txt"),
    "text-imdb": lambda: text.datasets.IMDB("files/classes"),
    "text-conllu": lambda: text.datasets.CoNLLU("files/words.conllu"),
    "large-table": large_table,
    "ragged-objects": lambda: fl.as_dataset([{"r": fl.Ragged([n, 1, 2], [0, 1, 3])} for n in range(5)]),
    "table": lambda: fl.as_dataset(TABLE).fill_missing({"a": 0}).encode_labels("y").stack("x", ["a", "b"]),
    "table-fitted": lambda: (
        fl.as_dataset(TABLE).standardize("b").encode_labels(["a", "y"], max_size=3, unknown="<unk>")
    ),
    "stream-hashed": lambda: (
        fl.stream(*FILES["parquet"]).hash_labels(["n", "word"], 99).map_batches(pa.table, columns="n", format="arrow")
    ),
    "tuples": lambda: fl.as_dataset((np.arange(5), np.ones((5, 2)))).cache("saved"),
    "objects": lambda: fl.as_dataset(deque(range(5))),
    "mixed-rows": lambda: fl.as_dataset([1, "2", 3.0, "4", 5]).map(int),
    "functions": lambda: fl.as_dataset(ROWS).map_batches(dict),
    "random": lambda: fl.as_dataset([{"n": n} for n in range(5)]).random_map(dict.fromkeys).map(len),
    "cache-folder": lambda: fl.as_dataset(ROWS).cache("saved"),
    "packed-stream": lambda: documents().pack("ids", 4, split=True),
    "mixed-stream": lambda: fl.mix([documents(), fl.as_dataset(ROWS).keep("ids")], [1, 2], length=12),
    "named-stream": lambda: fl.mix({"a": documents().repeat(), "b": documents().repeat()}, STAGES).limit(12),
    "named-mix": lambda: fl.mix({"a": fl.as_dataset(ROWS), "b": fl.as_dataset(ROWS)[:4]}, {"a": 2, "b": 1}),
    "chained-stream": lambda: fl.concat([documents(), documents()]).with_index("row"),
    "packed-cache": lambda: fl.read(*FILES["jsonl"]).keep("ids").pack("ids", 4, split=True).cache(),
    "skipping-read": lambda: fl.read("files/words.conllu", fl.Lines(), on_error="skip").filter(no_w3, on_error="skip"),
    "skipping-cache": lambda: (
        fl.read(*FILES["csv"]).cast({"n": "bool"}).cache("saved", on_error="skip").select([0, 1] * 3)
    ),
    "flat-map": lambda: fl.as_dataset(ROWS).flat_map(twice),
    "flat-map-cache": lambda: fl.as_dataset(ROWS).flat_map(twice).cache("saved", key="twice"),
    "flat-map-stream": lambda: documents().flat_map(twice),
    "packed-long": lambda: long_documents("split"),
    "tokenize": lambda: fl.as_dataset(ROWS).map(with_tokenizer(lambda own: lm.Tokenize("word", own, max_length=4))),
    "chat": chats,
    "read-arrays": lambda: fl.read(more("rows.npz")),
    "stream-arrays": lambda: fl.stream(more("rows.npy"), fl.Arrays()),
    "on-disk": lambda: fl.as_dataset({"x": np.load(more("rows.npy"), mmap_mode="r"), "y": Squares()}),
    "read-reader": lambda: fl.read("files/rows.csv", fl.Reader(line_lengths)),
    "stream-reader": lambda: fl.stream("files/rows.csv", fl.Reader(line_lengths)),
    "described-images": described_images,
    "files": lambda: fl.read("files/classes", fl.Files()).keep("label"),
    "coco": lambda: fl.read(more("coco.json"), fl.COCO("more/images")),
    "formats-as-rows": lambda: fl.as_dataset([fl.COCO("images"), fl.Files(), fl.Tar({"a": ("b", int)})] * 2).map(repr),
    "augmented": augmented,
    "annotated": annotated,
    "mixing-as-rows": lambda: fl.as_dataset([image.MixUpCutMix("x", "y", num_classes=n + 1) for n in range(5)]).map(
        repr
    ),
    "windows": lambda: fl.read(*FILES["parquet"])[::-1].keep("n", "word").windows(2, by="word", order="n"),
    "split-groups": lambda: fl.as_dataset(ROWS).split([2, 1], group="n")[0],
    "long-chain": lambda: reduce(lambda rows, n: fl.concat([rows, [n]]), range(20), fl.as_dataset([-1])),
}


def loader_of(source):
    return fl.DataLoader(source, 2, shuffle=True, shuffle_buffer=1)


def plain(value):
    """A batch or a row, as JSON gives it back."""
    return json.loads(json.dumps(value, default=lambda item: item.hex() if type(item) is bytes else item.tolist()))


@contextmanager
def inside(folder):
    for path in folder.rglob("*"):
        os.utime(path, ns=(MODIFIED, MODIFIED))
    with chdir(folder), mock.patch.dict(os.environ, FEEDLINE_CACHE="cache"):
        yield


def write_sample(name):
    with mock.patch("os.getcwd", return_value="."):  # so that every path stays relative
        source = SOURCES[name]()
    Path(f"{name}.pickle").write_bytes(pickle.dumps(source, protocol=5))
    loader = loader_of(source)
    batches = iter(loader)
    next(batches), next(batches)
    sample = {"rows": list(source), "state": loader.state_dict(), "rest": list(batches)}
    Path(f"{name}.json").write_text(json.dumps(plain(sample)) + "\n")


def begun_by_files():
    with mock.patch("os.getcwd", return_value="."), warnings.catch_warnings(action="ignore"):
        packed = documents().rename({"ids": "input_ids"}).pack("input_ids", 4, split=True)
        loader = fl.DataLoader(packed, 2, True, steps=3, shard=(1, 2), shard_by="files", batch_fn=lm.Causal())
        list(loader)
    return loader


def folder_of(version):
    return SAMPLES / f"every-source-v{version}"


def write_samples(folder):
    if not folder.exists():
        shutil.copytree(FOLDER / "files", folder / "files")
        with inside(folder):
            for name in SOURCES:
                write_sample(name)
