"""Every limit in docs/limits.md, met by input that would take far more memory than the child process may have.

Input within the limits that would also take that much if it were read carelessly is here too, and must be read.
"""

import bz2
import gzip
import io
import json
import lzma
import multiprocessing
import struct
import sys
import tarfile
import warnings
import zlib
from collections import Counter
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.columns import memory
from feedline.image import Decode, DecodeRaw, Pipeline, Resize
from tests.examples import example, frame

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")

MIB = 1 << 20
CAP = 1024 * MIB  # beyond what the child has when it starts, and counting pages that it never touches
HANG_SECONDS = 60  # of its own processor time

both = pytest.mark.parametrize("source", [fl.read, fl.stream])


def capped(work):
    """What `work()` returns in a child process, or the message of its DataError."""

    def child():
        import resource

        memory.release()
        warnings.simplefilter("ignore")
        cap = psutil.Process().memory_info().data + CAP
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
        resource.setrlimit(resource.RLIMIT_CPU, (HANG_SECONDS, HANG_SECONDS))
        try:
            sender.send(work())
        except fl.DataError as error:
            sender.send(str(error))

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=child)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of forking beside idle threads
        process.start()
    sender.close()
    try:
        with receiver:
            return receiver.recv()
    except EOFError:
        pytest.fail("the child ran out of memory or time, or raised another error")
    finally:
        process.kill()
        process.join()


def refusal(source, *arguments):
    return capped(lambda: sum(1 for _ in source(*arguments)))


def first_batch(rows):
    return next(iter(fl.DataLoader(rows, 4096, num_workers=0)))


def skipping(rows):
    """How many rows a loader serves, and how many it skips."""
    loader = fl.DataLoader(rows, 4096, on_error="skip", num_workers=0)
    return sum(len(next(iter(batch.values()))) for batch in loader), len(loader.skipped)


def write(name, *parts):
    with Path(name).open("wb") as file:
        file.writelines(part.encode() if isinstance(part, str) else part for part in parts)
    return name


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def bomb(name, start, unit, mebibytes, end=b"", pack=zstd):
    """A small file that unpacks to `start`, then `unit` over and over, then `end`."""
    return write(name, pack(start), pack(unit * (MIB // len(unit))) * mebibytes, pack(end))


def member(name, size=0):
    info = tarfile.TarInfo(name)
    info.size = size
    return info.tobuf(tarfile.GNU_FORMAT)


@cache
def record(*names):
    return frame(example({name: [1] for name in names}))


def keyed(*names):
    return json.dumps(dict.fromkeys(names, 1)).encode() + b"\n"


def numbered(count, first=0):
    return [f"k{number}" for number in range(first, first + count)]


@pytest.fixture(scope="module", autouse=True)
def _loaded(tmp_path_factory):
    """Loads the kernels and Arrow's allocator here, so that no child does."""
    folder = tmp_path_factory.mktemp("small")
    pq.write_table(pa.table({"a": ["x"]}), folder / "a.parquet")
    small = {"a.csv": 'a,b\n1,"x"\n', "a.jsonl": '{"a": [1], "b": "x"}', "a.json": '[{"a": 1}]', "a.txt": "a"}
    for name, content in {**small, "a.tar": member("a.b"), "a.tfrecord": record("a")}.items():
        write(folder / name, content)
    for path in folder.iterdir():
        list(fl.read(path))


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class TestOneRecord:
    @pytest.mark.parametrize(
        ("source", "name", "start", "unit"),
        [
            (fl.read, "a.csv", b"a,b\n" + b"1,2\n" * 30, b"x"),
            (fl.stream, "a.csv", b"a,b\n" + b"1,2\n" * 30 + b'3,"', b"a line within quotes that never close\n"),
            (fl.read, "a.txt", b"", b"x"),
            (fl.stream, "a.jsonl", b'{"a": [', b"1,"),
            (fl.read, "a.json", b'[{"a": 1},', b" \n"),
            (fl.read, "a.tfrecord", frame(b"", 1 << 33), b"\0"),
            (fl.read, "a.tar", member("a.bin", 1 << 32), b"\0"),
            (fl.stream, "a.tar", b"", member("one.sample")),
        ],
        ids=["csv", "csv lines", "lines", "jsonl", "json spaces", "tfrecord", "tar file", "tar files"],
    )
    def test_it_is_refused_without_unpacking_the_rest(self, source, name, start, unit):
        assert "128 MiB, which is the limit" in refusal(source, bomb(name, start, unit, 4096))

    @pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
    def test_the_unpacked_bytes_count_in_every_compression(self, pack):
        path = bomb("a.jsonl", b'{"a": "', b"x", 4096, pack=pack)
        assert "line 1: no record ends within 128 MiB" in refusal(fl.read, path)

    def test_the_recoded_bytes_count(self):
        path = bomb("a.jsonl", b'{"a": "', b"\x80", 50, b'"}\n')  # three bytes each in UTF-8
        assert "128 MiB, which is the limit" in refusal(fl.read, path, fl.JSONL(encoding="cp1252"))

    def test_the_first_row_of_csv(self):
        assert "does not end within 32 MiB, which is the limit" in refusal(fl.read, bomb("a.csv", b"", b"a,", 4096))

    def test_a_large_invalid_record_is_explained_without_building_its_values(self):
        path = bomb("a.jsonl", b'{"a": [', b"[],", 60, b"}\n")
        assert "line 1: invalid JSON at byte 62,914,508 of the record" in refusal(fl.read, path)


class TestCsvColumns:
    WIDE = b"1," * MIB + b"1\n"

    @pytest.mark.parametrize("title", [b"", b"A title\n\n"])
    def test_many_rows_of_too_many(self, title):
        path = write("a.csv", title, b"a," * MIB + b"a\n", self.WIDE * 15)
        assert "more than 1,048,576 columns, which is the limit" in refusal(fl.read, path)

    def test_in_a_later_file(self):
        paths = [write("a.csv", "a,b\n1,2\n"), write("b.csv", self.WIDE)]
        assert "b.csv, line 1: found more than 1,048,576 columns" in refusal(fl.read, paths, fl.CSV(columns=["a"]))

    def test_rows_of_too_many_below_a_narrow_header_are_bad_records(self):
        path = write("a.csv", "a,b\n", "1,2\n" * 12, self.WIDE * 10)
        assert capped(lambda: skipping(fl.read(path))) == (12, 10)

    def test_short_rows_below_a_wide_header_take_no_cells(self):
        path = write("a.csv", ",".join(["a"] * 100_000), "\n", "1\n" * 30_000)
        assert "line 2: expected 100000 cells, found 1" in refusal(fl.read, path, fl.CSV(delimiter=",", header=True))

    @both
    def test_nor_when_they_are_fetched(self, source):
        path = write("a.csv", ",".join(numbered(50_000)), "\n", ("1," * 49_999 + "1\n") * 30, "1\n" * 3000)
        assert capped(lambda: first_batch(source(path, fl.CSV(columns=["k7"])))).startswith(
            "a.csv, line 32: expected 50000"
        )

    def test_a_long_run_of_spaces_is_passed_once(self):
        path = write("a.csv", "a,b\n1,", " " * MIB, "x\n2,y\n")
        assert capped(lambda: fl.read(path).column("a").tolist()) == [1, 2]


class TestJsonNesting:
    @pytest.mark.parametrize("opening", [b"[", b'{"a":'])
    @pytest.mark.parametrize("format", [None, fl.JSONL(columns=["b"])])
    def test_it_counts_in_any_key(self, opening, format):
        path = bomb("a.jsonl", b'{"b": 1, "a":', opening, 100)
        assert "nested more than 200 deep, which is the limit" in refusal(fl.read, path, format)

    def test_200_levels_are_read(self):
        path = write("a.jsonl", '{"a":' * 200, "1", "}" * 200)
        assert capped(lambda: json.dumps(fl.read(path)[0]).count("{")) == 200


@pytest.mark.parametrize(
    ("suffix", "row", "most", "limit"),
    [("jsonl", keyed, 4096, "more than 4,096 keys"), ("tfrecord", record, 10_000, "more than 10,000 features")],
    ids=["jsonl", "tfrecord"],
)
class TestKeysAndFeatures:
    @both
    def test_one_in_each_row(self, source, suffix, row, most, limit):
        message = refusal(source, write(f"a.{suffix}", *map(row, numbered(most + 100))))
        assert limit in message
        assert ("line 4097:" if suffix == "jsonl" else "record 10000 at") in message

    def test_all_in_a_late_row(self, suffix, row, most, limit):
        assert limit in refusal(
            fl.read, write(f"a.{suffix}", row("a") * 20_000, row(*numbered(most)), row("a") * 20_000)
        )

    def test_the_last_after_many_rows(self, suffix, row, most, limit):
        rows = b"".join(map(row, numbered(most)))
        assert limit in refusal(fl.read, write(f"a.{suffix}", rows * (30_000 // most), row("last")))

    def test_a_few_in_each_file(self, suffix, row, most, limit):
        paths = [write(f"{first}.{suffix}", *map(row, numbered(20, first))) for first in range(0, most + 1, 20)]
        assert limit in refusal(fl.read, paths)

    def test_the_bytes_of_their_names_count(self, suffix, row, most, limit):
        path = write(f"a.{suffix}", *(row(name + "x" * (MIB // 8)) for name in numbered(130)))
        assert "take more than 16 MiB, the limit" in refusal(fl.read, path)

    def test_rows_that_lack_most_are_read_in_place(self, suffix, row, most, limit):
        path = write(f"a.{suffix}", b"".join(map(row, numbered(most))) * (2 * 10**8 // most**2))

        def last_row():
            return {name: value for name, value in fl.read(path)[-1].items() if value is not None}

        assert capped(last_row) == {f"k{most - 1}": 1}

    @pytest.mark.slow
    def test_the_cells_that_a_converted_file_lacks_count(self, suffix, row, most, limit):
        path = write(f"a.{suffix}", zstd(b"".join(map(row, numbered(most)))) * (14 * 10**8 // most**2))
        assert "The limit is 8 GiB plus 256 times their own size" in refusal(fl.read, path)


class TestJsonKeys:
    MANY = b"{" + b",".join(b'"\\u00e9%d":1' % number for number in range(100_000)) + b"}\n"

    def test_all_in_one_record(self):
        assert "more than 4,096 keys" in refusal(fl.read, write("a.jsonl", self.MANY))

    def test_one_that_is_repeated_counts_once(self):
        path = write("a.jsonl", "{", *(f'"k{number}":1,' * 50 for number in range(4097)), '"k0":1}')
        assert "more than 4,096 keys" in refusal(fl.read, path)

    def test_those_that_are_not_chosen_do_not_count(self):
        path = write("a.jsonl", self.MANY * 2)
        assert capped(lambda: list(fl.read(path, fl.JSONL(columns=["é7"])))) == [{"é7": 1}] * 2

    def test_nor_those_of_bad_records_or_inside_values(self):
        path = write("a.jsonl", self.MANY[:-2], '\n{"a":', self.MANY.strip(), "}\n")
        assert capped(lambda: (lambda rows: (len(rows), len(rows[1]["a"])))(fl.read(path))) == (2, 100_000)


class TestTar:
    @both
    def test_a_suffix_in_each_sample(self, source):
        path = write("a.tar", *(member(f"{name}.{name}") for name in numbered(3000)))
        assert "a.tar, record 1000 at byte 512000: the files have over 1,000 suffixes" in refusal(source, path)

    def test_all_suffixes_in_one_sample(self):
        path = write("a.tar", *(member(f"a.{name}") for name in numbered(20_000)))
        assert "over 1,000 suffixes, the limit" in refusal(fl.read, path)

    def test_a_few_suffixes_in_each_archive(self):
        paths = [write(f"{at}.tar", *(member(f"a.{name}") for name in numbered(10, at))) for at in range(0, 1010, 10)]
        assert "1000.tar, record 0 at byte 0: the files have over 1,000" in refusal(fl.read, paths)

    def test_a_name_is_refused_and_not_cut(self):
        path = write("a.tar", member("x" * 4092 + ".txt"), member("y" * 4093 + ".txt"))
        assert capped(lambda: fl.read(path)[0]) == {"key": "x" * 4092, "txt": b""}
        assert "more than 4,096 bytes, which is the limit" in refusal(fl.read, path)


class TestWhatRowsTakeDecoded:
    @pytest.mark.parametrize("suffix", ["jsonl", "tfrecord"])
    @both
    def test_bad_records_get_no_row_of_a_long_list(self, source, suffix):
        row = {"a": [1] * 200_000}
        good, bad = (json.dumps(row) + "\n", "x\n") if suffix == "jsonl" else (frame(example(row)), frame(b"x"))
        path = write(f"a.{suffix}", good, bad * 2000)
        assert f"a.{suffix}, {'line 2' if suffix == 'jsonl' else 'record 1'}" in capped(
            lambda: first_batch(source(path))
        )

    @pytest.mark.parametrize("loader", [False, True])
    def test_a_stream_whose_later_rows_are_far_larger_than_its_first(self, loader):
        path = bomb("a.txt", b"a\n" * 20_000, b"x" * (MIB // 4 - 1) + b"\n", 8192)

        def lengths():
            rows = fl.stream(path)
            texts = (
                (text for batch in fl.DataLoader(rows, 8) for text in batch["text"])
                if loader
                else (row["text"] for row in rows)
            )
            return Counter(map(len, islice(texts, 20_200)))

        assert capped(lengths) == {1: 20_000, MIB // 4 - 1: 200}

    ROWS = 4000  # of half a MiB each

    @pytest.mark.parametrize("form", ["parquet text", "parquet lists", "dictionary", "nested dictionary", "runs"])
    def test_a_value_that_a_file_holds_once_counts_for_every_row(self, form):
        value = pa.array(["x" * (MIB // 2)])
        column = pa.DictionaryArray.from_arrays(np.zeros(self.ROWS, np.int32), value)
        if form == "nested dictionary":
            column = pa.StructArray.from_arrays([column], ["text"])
        elif form == "runs":
            column = pa.RunEndEncodedArray.from_arrays([2 * 10**9], value)
        elif form == "parquet lists":
            offsets = np.arange(self.ROWS + 1) * 16
            column = pa.LargeListArray.from_arrays(
                offsets, pa.DictionaryArray.from_arrays(np.zeros(offsets[-1], np.int32), ["x" * (MIB // 32)])
            )
        table = pa.table({"a": column})
        if form.startswith("parquet"):
            pq.write_table(table, "a.bin", store_schema=False, write_statistics=False)
        else:
            with pa.ipc.new_file("a.bin", table.schema) as writer:
                writer.write_table(table)
        first = table["a"][0].as_py()
        assert capped(lambda: [row["a"] == first for row in fl.stream("a.bin").limit(50)]) == [True] * 50

    def test_a_compressed_arrow_file_is_not_unpacked_into_memory(self, monkeypatch):
        monkeypatch.setattr(sys.modules[__name__], "CAP", 300 * MIB)
        batch = pa.record_batch({"a": np.zeros(MIB // 8, np.int64)})
        path = write("a.arrow.zst", zstd(batch.schema.serialize()), zstd(batch.serialize()) * 400)
        assert capped(lambda: list(fl.stream(path).limit(2))) == [{"a": 0}] * 2


def png(height, width):
    """Its header, and too few pixels."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(bytes(100))) + chunk(b"IEND")


def tiled_tiff(side):
    """Of 16 x 16 pixels, in one tile."""
    data = zlib.compress(bytes(1000))
    tags = {256: 16, 257: 16, 258: 8, 259: 8, 262: 1, 277: 1, 322: side, 323: side, 324: 8, 325: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", len(tags)) + entries + bytes(4)


class TestPixels:
    @pytest.fixture(autouse=True)
    def _codecs(self):
        pytest.importorskip("simplejpeg")

    def batch(self, images, *steps, **options):
        rows = fl.as_dataset({"image": images}).map(Pipeline("image", *steps))
        return capped(
            lambda: [batch["image"].shape for batch in fl.DataLoader(rows, len(images), num_workers=0, **options)]
        )

    @pytest.mark.parametrize("side", [12_000, 60_000])
    def test_an_image_is_refused_by_its_header(self, side):
        from PIL import Image

        Image.new("RGB", (8, 8)).save(buffer := io.BytesIO(), "JPEG")
        before, after = buffer.getvalue().split(b"\xff\xc0", 1)
        jpeg = before + b"\xff\xc0" + after[:3] + struct.pack(">HH", side, side) + after[7:]
        for image in png(side, side), jpeg:
            assert "limit of" in self.batch([image], Decode())

    def test_the_tiles_of_a_tiff_count(self):
        assert "tiles of 1,600,000,000 pixels, over the limit" in self.batch([tiled_tiff(40_000)], Decode())

    def test_what_a_step_would_make_counts(self):
        assert "larger than the limit of 134,217,728 pixels" in self.batch([png(1, 100_000)], Decode(), Resize(224))

    @pytest.mark.parametrize("on_error", ["raise", "skip"])
    def test_the_images_of_a_batch_count_together(self, on_error):
        message = self.batch([png(11_000, 11_000)] * 64, Decode(), on_error=on_error)
        assert "these 64 images would take 21.6 GiB, and the limit is 8" in message

    def test_channels_count(self):
        steps = DecodeRaw((1, 1, 100_000)), Resize((1000, 1000)), Resize((1, 1))
        assert "and the limit is 8" in self.batch([bytes(100_000)], *steps)


class TestPaddedColumns:
    def batch(self, lengths, pad, dtype=np.uint8, item=(), **options):
        offsets = np.cumsum([0, *lengths])
        rows = fl.as_dataset({"ids": fl.Ragged(np.ones((offsets[-1], *item), dtype), offsets)})
        loader = fl.DataLoader(rows, len(lengths), pad={"ids": pad}, num_workers=0, **options)
        return capped(lambda: [batch["ids"].shape for batch in loader])

    STRAY = (1,) * 4095 + (MIB,)  # 4 GiB as bytes

    @pytest.mark.parametrize(
        ("pad", "options", "size"),
        [
            (fl.Pad(), {"dtype": np.int32}, "16.0 GiB"),
            (fl.Pad(dtype="float64"), {}, "32.0 GiB"),
            (fl.Pad(), {"item": (3,)}, "12.0 GiB"),
            (fl.Pad(attention_mask="mask"), {}, "36.0 GiB with its masks"),
            (fl.Pad(padding_mask="mask"), {"dtype": np.int16}, "12.0 GiB with its masks"),
        ],
    )
    def test_types_inner_axes_and_masks_count(self, pad, options, size):
        assert f'row 4095, column "ids": padded, this row\'s batch would take {size}' in self.batch(
            self.STRAY, pad, **options
        )

    def test_large_batches_after_many_small_ones_are_not_all_made_at_once(self):
        lengths = np.ones((3000, 64), np.int64)
        lengths[2900:, 0] = MIB // 2  # 32 MiB in each of the last batches
        rows = fl.as_dataset({"ids": fl.Ragged(np.ones(lengths.sum(), np.uint8), np.cumsum([0, *lengths.flat]))})
        loader = fl.DataLoader(rows, 64, pad=fl.Pad(), num_workers=0)
        assert (
            capped(lambda: [batch["ids"].shape[1] for batch in islice(loader, 2898, 2903)]) == [1, 1] + [MIB // 2] * 3
        )

    def test_a_stray_long_row_can_be_skipped(self):
        assert self.batch(self.STRAY, fl.Pad(attention_mask="mask"), on_error="skip") == [(4095, 1)]

    @pytest.mark.parametrize("option", ["length", "multiple_of"])
    def test_no_row_is_skipped_for_the_size_that_pad_asks_for(self, option):
        message = self.batch([1, 2], fl.Pad(**{option: 10**12}), on_error="skip")
        assert f"the limit is 8. Give Pad a smaller {option}" in message
