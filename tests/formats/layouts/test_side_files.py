import gzip
import os
import re
from pathlib import Path

import pytest

import feedline as fl

STATS = '{"count": 2}'
LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
PAGE = "\n\n<!DOCTYPE html>\n<html><head><title>Sign in</title></head></html>\n"
PNG = b"\x89PNG\r\n\x1a\n"


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet", ""])
def test_notes_and_leftovers_are_not_data(suffix, put, numbers):
    notes = ["dataset_info.json", "stats.json", "00000_stats.json", "config.json", "checkpoint-500/trainer_state.json"]
    texts = ["README.md", "README_v2.txt", "LICENSE", "CITATION.txt", "requirements.txt", "SHA256SUMS", "make.py"]
    left = ["_SUCCESS", f"part-00000{suffix}.crc", f"part-00000{suffix}~", f"part-00001{suffix}:Zone.Identifier"]
    copies = [f"{folder}/part-00000{suffix}" for folder in ("_temporary", "__MACOSX", ".ipynb_checkpoints")]
    put({f"part-0000{n}{suffix}": [n] for n in (0, 1)} | {name: [9] for name in copies} | dict.fromkeys(notes, STATS))
    put(dict.fromkeys(texts + left, "x"))
    assert numbers("d") == numbers(f"d/**/part-*{suffix}") == [0, 1]


def test_a_glob_leaves_out_leftovers_unless_it_asks_for_them(put, numbers):
    put({"data.arrow": [1], "cache-0123456789abcdef.arrow": [2], "dataset_info.json": STATS, "state.json": STATS})
    assert numbers("d/*.arrow") == numbers("d/*") == numbers("d") == [1]
    assert numbers("d/cache-*") == numbers("d/cache-0123456789abcdef.arrow") == [2]


def test_a_note_is_read_where_nothing_else_is_of_the_format(put, numbers):
    put({"stats.json": [7], "a.parquet": [1]})
    assert numbers("d", fl.JSONL()) == numbers(put({"stats.json": [7]}, "alone")) == [7]


def test_a_note_of_the_datas_own_suffix_is_read_with_a_warning(put, numbers):
    put({"a.json": [1], "stats.json": [7]})
    with pytest.warns(UserWarning, match=r'stats.json is read as data.*fl.read\(\["d/a.json", ...\]\)'):
        assert numbers("d") == [1, 7]
    assert numbers(["d/a.json"]) == [1]


def test_files_that_another_hides_get_a_warning(put, numbers):
    put({"part-00000": [1], "lookup.csv": [7]})
    with pytest.warns(UserWarning, match=r'but not "part-00000". For that, call fl.read\("d/part-00000"\)'):
        assert numbers("d") == [7]
    assert (numbers("d/part-00000"), numbers("d", fl.CSV())) == ([1], [7])


def test_other_files_beside_sparks_parts_are_data_too(put, numbers):
    assert numbers(put({"part-00000": [1], "rest": [2], "stats.json": STATS})) == [1, 2]


def test_a_folder_of_source_code_is_read_whole(put, source):
    put({"a.c": "a", "b.md": "b", "c.py": "c", "yarn.lock": "d"})
    assert [row["text"] for row in source("d", fl.Lines())] == ["a", "b", "c", "d"]


def test_each_call_that_a_mix_of_formats_is_refused_with_works(put, numbers):
    put({"x/a.CSV.gz": gzip.compress(b"n,m\n1,1\n"), "y/b.jsonl": [2], "z/c.jsonl": [3]})
    with pytest.raises(fl.DataError, match="different formats") as caught:
        numbers("d")
    ways = re.findall(r'"(\S+)" or format=fl\.(\w+)', str(caught.value))
    assert sorted((numbers(glob), numbers("d", getattr(fl, name)())) for glob, name in ways) == [
        ([1], [1]),
        ([2, 3], [2, 3]),
    ]


def advised_call(message):
    return eval(re.search(r"call (fl\.read\(.*\)\))\.", str(message))[1])


@pytest.mark.parametrize(
    ("files", "columns"),
    [
        ({f"{n}.{end}": text for n in range(3) for end, text in (("png", PNG), ("txt", "a cat"))}, {"image", "text"}),
        ({f"{n}.{end}": text for n in range(3) for end, text in (("wav", "RIFF"), ("txt", "hello"))}, {"path", "text"}),
        ({"labels.csv": [1], **{f"images/{n}.png": PNG for n in range(3)}}, {"image"}),
        ({"list.txt": "0.wav", **{f"wavs/{n % 2}/{n}.wav": "RIFF" for n in range(3)}}, {"path"}),
    ],
    ids=["captions", "transcripts", "table", "list"],
)
def test_pictures_and_sounds_that_are_not_read_get_a_warning_with_their_call(files, columns, put, source):
    put(files)
    with pytest.warns(UserWarning, match="but not its 3") as caught:
        list(source("d"))
    rows = advised_call(caught[0].message)
    assert (len(rows), set(rows.columns) - {"label"}) == (3, columns)


def test_a_few_figures_beside_a_table_get_none(put, numbers):
    assert numbers(put({"a.csv": [1], "banner.png": PNG, **{f"figures/{n}.png": PNG for n in range(9)}})) == [1]


def test_a_folder_of_sounds_is_refused_with_its_call(put, source):
    with pytest.raises(fl.DataError, match="and no table") as caught:
        source(put({"yes/1.wav": "RIFF", "no/2.wav": "RIFF"}))
    assert advised_call(caught.value).classes == {"label": ["no", "yes"]}


@pytest.mark.parametrize(
    "name", ["a.csv", "a.jsonl.gz", "a.parquet", "a.arrow", "a.tar", "a.tfrecord", "a.zip", "a.npy"]
)
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LFS, "git lfs pull"),
        (LFS.replace("\n", "\r\n"), "git lfs pull"),
        ("/annex/objects/MD5E-s12--ab.csv\n", "git annex get"),
        ("../.git/annex/objects/Xx/Yy/MD5E-s12--ab.csv/MD5E-s12--ab.csv", "git annex get"),
        ("# xet version 0\nfilesize = 12\nhash = 'ab'\n", "Xet pointer"),
        (PAGE, "a web page"),
        ('<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>', "a server's error"),
        ("Entry not found", "a server's error"),
    ],
    ids=["lfs", "lfs-crlf", "annex", "annex-link", "xet", "page", "s3", "hub"],
)
def test_a_placeholder_is_named_for_what_it_is(name, content, cause, put):
    put({name: content})
    for source in fl.read, fl.stream:
        with pytest.raises(fl.DataError, match=f"{name}: .*{cause}"):
            list(source(f"d/{name}"))


def test_a_pointer_among_text_shards_is_not_read_as_lines(put, source):
    with pytest.raises(fl.DataError, match=r"b.txt: it was never downloaded"):
        list(source(put({"a.txt": "a", "b.txt": LFS})))


def test_a_page_that_is_named_as_text_is_read_with_a_warning(put, source):
    put({"a.txt": PAGE})
    with pytest.warns(UserWarning, match=r"a web page.*format=fl.Lines\(\)"):
        assert len(list(source("d"))) == 4
    assert len(list(source("d", fl.Lines()))) == 4


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("b.csv.dvc", "dvc pull"),
        (".b.csv.icloud", "iCloud"),
        ("b.csv.crdownload", "not finished"),
        ("b.csv.part", "whole"),
    ],
)
def test_a_file_that_only_has_a_stand_in_is_missed_aloud(name, cause, put, numbers):
    put({name: "n\n9", "README.md": "x", "get.sh": "x"})
    with pytest.raises(fl.DataError, match=f"b.csv: .*{cause}"):
        numbers("d")
    with pytest.raises(FileNotFoundError, match=cause):
        numbers("d/b.csv")
    with pytest.warns(UserWarning, match=f"b.csv: its rows may be missing.*{cause}"):
        assert numbers(put({"a.csv": [1]})) == [1]
    assert numbers(put({"b.csv": [2]})) == [1, 2]


def test_dasks_parts_are_whole_files(put, numbers):
    assert numbers(put({"0.part": "n,m\n1,1\n", "1.part": "n,m\n2,2\n"})) == [1, 2]


@pytest.mark.skipif(os.name == "nt", reason="needs links")
@pytest.mark.parametrize("given", ["d", "d/*.csv", "d/b.csv"])
def test_git_annexs_broken_link_is_named(given, put, source):
    Path(put({"a.csv": [1]}), "b.csv").symlink_to("../.git/annex/objects/Xx/Yy/key/key")
    with pytest.raises(FileNotFoundError, match=r"git annex get.*b.csv"):
        source(given)


@pytest.mark.parametrize("empty", ["", "\n", "\ufeff", gzip.compress(b"")], ids=["none", "blank", "mark", "gzip"])
@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_an_empty_shard_of_text_has_no_rows(empty, suffix, put, numbers):
    assert numbers(put({f"{n}{suffix}": [n] if n % 2 else empty for n in range(5)})) == [1, 3]


def test_a_parquet_file_of_no_bytes_is_left_out_with_a_warning(put, numbers):
    put({"0.parquet": "", "1.parquet": [1], "2.parquet": ""})
    with pytest.warns(UserWarning, match=r"0.parquet is left out, since it is empty, and so are 1 more"):
        assert numbers("d") == [1]
