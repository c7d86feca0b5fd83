import gzip
import io
import json
import tarfile

import numpy as np
import pytest

import feedline as fl
from feedline.formats.records import survey
from tests.batches import run_ranks


def archive(files, format=tarfile.PAX_FORMAT):
    """A file whose content is a string is a link to that name, and one with None is a folder."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=format) as tar:
        for name, content in files:
            info = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                info.size = len(content)
                tar.addfile(info, io.BytesIO(content))
            else:
                info.type, info.linkname = (tarfile.LNKTYPE, content) if content else (tarfile.DIRTYPE, "")
                tar.addfile(info)
    return out.getvalue()


def pairs(numbers):
    """Each file takes two blocks."""
    return [(f"{n}.{suffix}", b"%d" % n) for n in numbers for suffix in ("cls", "jpg")]


def kept(data):
    loader = fl.DataLoader(data, 2, shuffle=True, on_error="skip")
    batches = list(loader)
    assert all(batch["cls"] == batch["jpg"] == [key.encode() for key in batch["key"]] for batch in batches)
    return sorted(int(key) for batch in batches for key in batch["key"]), loader.skipped


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_neighbours_with_one_name_are_a_row(source, write, format, pack):
    rng = np.random.default_rng(0)
    keys = ["a", "ab", "v1.0/a", "./é", "d" * 120 + "/" + "n" * 80]
    rows = [
        {"key": k, "jpg": rng.bytes(n), "seg.png": bytes(n)} for k, n in zip(keys, [0, 1, 511, 512, 3000], strict=True)
    ]
    files = [("v1.0", None), ("__meta__/about.txt", b"x")]
    for row in rows:
        files += [(row["key"] + ".JPG", row["jpg"]), ("._a.jpg", b"x"), (row["key"] + ".seg.png", row["seg.png"])]
    assert list(source(write("shard", pack(archive([*files, ("README", b"x")], format))))) == rows


def test_archives_may_be_joined_end_to_end(source, write):
    assert kept(source(write("a.tar", archive(pairs([0, 1])) + archive(pairs([2]))))) == ([0, 1, 2], [])


def test_a_file_that_a_sample_lacks_is_none_and_is_warned_of(source, write):
    with pytest.warns(UserWarning, match="--sort=name"):
        rows = list(source(write("a.tar", archive([("0.a", b"x"), ("1.a", b""), ("0.b", b"z")]))))
    assert [tuple(row.values()) for row in rows] == [("0", b"x", None), ("1", b"", None), ("0", None, b"z")]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([("2.cls", b"2"), ("2.jpg", "0.jpg")], "is a link"),
        ([*pairs([2]), ("2.JPG", b"2")], "two files"),
        ([*pairs([2]), ("2.key", b"2")], "column of keys"),
        ([("\udcff.cls", b"2"), ("\udcff.jpg", b"2")], "not UTF-8"),
    ],
)
def test_a_bad_sample_is_named_or_lost_alone(source, write, files, message):
    path = write("a.tar", archive(pairs([0, 1]) + files + pairs([3])))
    with pytest.raises(fl.DataError, match=f"a.tar, record 2 at byte 4096.*{message}"):
        list(source(path))
    rows, (error,) = kept(source(path))
    assert (rows, error.path) == ([0, 1, 3], str(path))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("block", "rows"), [(8, [0, 3]), (10, [0, 1])])
def test_a_damaged_header_leaves_no_half_sample(source, write, block, rows):
    data = bytearray(archive(pairs(range(4))))
    data[512 * block + 130] ^= 1
    found, (error,) = kept(source(write("a.tar", data)))
    assert found == rows
    assert "checksum" in str(error)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("size", [4608, 5121, 5632])
def test_a_cut_archive_loses_its_last_sample(source, write, size):
    rows, (error,) = kept(source(write("a.tar", archive(pairs(range(3)))[:size])))
    assert (rows, error.record) == ([0, 1], 2)
    assert "cut short" in str(error)


def test_another_kind_of_file_is_refused(source, write):
    with pytest.raises(fl.DataError, match="no tar archive"):
        kept(source(write("a.tar", b"text\n" * 1000)))


def test_a_stream_refuses_a_suffix_that_its_first_samples_lack(write, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 2)
    with pytest.raises(fl.DataError, match=r'record 2 .*column "json"'):
        list(fl.stream(write("a.tar", archive([*pairs(range(3)), ("2.json", b"{}")]))))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_mutated_headers_with_valid_checksums_give_rows_or_a_data_error(write):
    rng, outcomes = np.random.default_rng(0), set()
    original = archive([("n" * 200 + ".a", b"x" * 600), *pairs(range(2))])[:7168]
    for _ in range(200):
        data = bytearray(original)
        block = 512 * int(rng.choice([0, 1, 2, 5]))
        for at in rng.choice([0, 1, 2, 4, 124, 130, 133, 134, 156, 345], 2):
            data[block + at] = rng.choice(list(b"\0\xff 0179LxgS/."))
        data[block + 148 : block + 156] = b"%06o\0 " % (
            sum(data[block : block + 148] + data[block + 156 : block + 512]) + 256
        )
        try:
            rows = list(fl.read(write("a.tar", data)))
        except fl.DataError:
            outcomes.add("error")
        else:
            outcomes.add("rows")
            assert all(value in data for row in rows for value in row.values() if isinstance(value, bytes))
    assert outcomes == {"error", "rows"}


def test_each_row_comes_once_and_every_state_resumes_on_other_ranks(source, write):
    data = source([write(f"{a}.tar", archive(pairs(range(a, b)))) for a, b in ((0, 14), (14, 28), (28, 29))])

    def make(shard):
        return fl.DataLoader(data, 3, shuffle=True, shuffle_buffer=4, shard=shard, fill_last="real")

    def keys(steps):
        return [int(k) for step in steps for b in step for k, real in zip(b["key"], b["real"], strict=True) if real]

    steps, states = run_ranks(make, 2)
    assert sorted(keys(steps)) == list(range(29)) != keys(steps)
    for done, state in enumerate(states[:-1], 1):
        assert keys(steps[:done] + run_ranks(make, 3, state)[0]) == keys(steps)


def test_real_files(shared, source):
    for name, facts in json.loads((shared / "webdataset" / "expected.json").read_text()).items():
        rows = list(source(shared / "webdataset" / name))
        assert len(rows) == facts["samples"]
        assert {s: sum(row[s] is not None for row in rows) for s in list(rows[0])[1:]} == facts["extensions"]
        with tarfile.open(shared / "webdataset" / name) as tar:
            files = {member.name: tar.extractfile(member).read() for member in tar}
        assert {f"{row['key']}.{s}": row[s] for row in rows for s in facts["extensions"]} == files


TYPED = {"image": "jpg;.PNG", "label": ("cls", int), "caption": ("txt", str), "meta": ("json", object)}


def sample(n, suffix="jpg", **changes):
    files = {suffix: b"image", "cls": b"%d\r\n" % n, "txt": "\ufeffé".encode(), "json": b'{"a": [%d]}' % n} | changes
    return [(f"{n}.{suffix}", content) for suffix, content in files.items() if content is not None]


@pytest.mark.filterwarnings("error::UserWarning")
def test_columns_choose_name_and_type_the_files_and_others_do_not_matter(write, source):
    files = [*sample(0, png=b"second"), *sample(1, "png", key=b""), *sample(2), ("2.npy", b""), ("2.npy", b"")]
    rows = source(write("a.tar", archive(files)), fl.Tar(columns=TYPED))
    assert list(rows) == [
        {"key": str(n), "image": b"image", "label": n, "caption": "é", "meta": {"a": [n]}} for n in range(3)
    ]
    assert next(iter(fl.DataLoader(rows, 3)))["label"].dtype == np.int64


@pytest.mark.filterwarnings("ignore")
def test_a_file_that_is_not_of_its_columns_type_is_a_bad_record_and_a_missing_one_is_none(write, source):
    files = [*sample(0, cls=None, txt=None, json=None), *sample(1, cls=b"1.5"), *sample(2, txt=b"\xe9")]
    rows = source(write("a.tar", archive([*files, *sample(3, json=b"{"), *sample(4)])), fl.Tar(columns=TYPED))
    loader = fl.DataLoader(rows.fill_missing({"label": -1}), 9, on_error="skip")
    (batch,) = loader
    assert (batch["label"].tolist(), batch["caption"], batch["meta"]) == ([-1, 4], [None, "é"], [None, {"a": [4]}])
    assert sorted((error.record, error.column) for error in loader.skipped) == [
        (1, "label"),
        (2, "caption"),
        (3, "meta"),
    ]


def test_a_suffix_that_no_sample_has_is_refused_with_those_that_they_have(write):
    with pytest.raises(fl.DataError, match=r"a.tar, column \"image\".*\['cls', 'jpg'\]"):
        fl.read(write("a.tar", archive(pairs([0]))), fl.Tar(columns={"image": "jpeg"}))


@pytest.mark.parametrize("columns", [["jpg"], {}, {"a": ""}, {"a": ("cls", complex)}, {"a": ("cls", None)}, {1: "a"}])
def test_wrong_columns_are_refused_at_once(columns):
    with pytest.raises((TypeError, ValueError), match="columns"):
        fl.Tar(columns=columns)
