import hashlib
import json
import random
import shutil
import threading
from collections import Counter
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import feedline as fl
from feedline.text import BucketIterator, Field, Iterator, LabelField, Vocab, embedding_matrix
from feedline.text.datasets import IMDB, SST, CoNLLU, concat, corpus, imdb, sst

TREES = "(4 (2 A) (3 (3 real) (2 gem\\/)))\n(2 (2 8\xa01) (1 film))\n(0 (2 -LRB-) (0 dull))\n"


@pytest.fixture
def data(shared, monkeypatch):
    monkeypatch.setenv("FEEDLINE_DATA", str(shared))
    for module in sst, imdb:  # if the files are not found, fail without leaving the machine
        monkeypatch.setattr(module, "CORPUS", replace(module.CORPUS, url="absent"))
    return shared


@pytest.fixture
def expected(data):
    return json.loads((data / "sst/expected.json").read_text())


def pairs(ds):
    return [(" ".join(row.text[1]), row.label[1]) for row in ds]


def test_sst_has_podiums_rows(expected):
    splits = dict(zip(["train", "dev", "test"], SST.get_dataset_splits(), strict=True))
    assert {name: len(ds) for name, ds in splits.items()} == {"train": 6920, "dev": 872, "test": 1821}
    for name, ds in splits.items():
        assert Counter(row.label[1] for row in ds) == expected["label_counts"][name]
        assert sum(len(row.text[1]) for row in ds) == expected["token_counts"][name]
    assert [tokens for _, tokens in splits["train"][222].values()] == expected["train_222"]
    assert [len(ds) for ds in SST.get_dataset_splits(fine_grained=True)] == [8544, 1101, 2210]


@pytest.mark.parametrize("key", ["vocab_default", "vocab_max5000_minfreq2", "vocab_max5000_minfreq2_all_splits"])
def test_sst_has_podiums_vocabularies_and_ids(expected, key):
    vocab = Vocab() if key == "vocab_default" else Vocab(max_size=5000, min_freq=2)
    splits = SST.get_dataset_splits({"text": Field("text", numericalizer=vocab), "label": LabelField("label")})
    if key.endswith("all_splits"):
        splits[0].finalize_fields(*splits)
    Iterator(splits[2][:10])  # the test split asks first
    assert len(vocab) == expected[key]["size"]
    assert hashlib.sha256("\n".join(vocab.itos).encode()).hexdigest() == expected[key]["itos_sha256_newline_joined"]
    batches = Iterator(splits[0][:3], batch_size=1, shuffle=False)
    assert [batch.text[0].tolist() for batch in batches] == expected[key]["first_3_train_ids"]
    assert splits[1].field("label").vocab.itos == expected["label_itos"]


def test_sst_splits_evenly_and_pads_little_in_buckets(data):
    train, _, _ = SST.get_dataset_splits()
    plain, buckets = Iterator(train), BucketIterator(train, bucket_sort_key=lambda row: len(row.text[1]))
    shares = [np.concatenate([batch.text.ravel() == 1 for batch in it]).mean() for it in (plain, buckets)]
    assert shares[0] == pytest.approx(0.52, abs=0.01)
    assert shares[1] < 0.01
    parts = train.split([5, 3, 2], stratified=True, strata_field_name="label", random_state=1)
    assert [len(part) / len(train) for part in parts] == [0.5, 0.3, 0.2]
    assert {part.column("label").mean() for part in parts} == {3310 / 6920}


def test_imdb_joins_sst_under_a_new_vocabulary(data):
    train, test = IMDB.get_dataset_splits()
    assert [row.label[1] for row in test] == ["positive"] * 75 + ["negative"] * 75
    texts = [path.read_text("utf-8").split() for path in (data / "imdb/aclImdb/train/neg").iterdir()]
    assert sorted(row.text[1] for row in train[75:]) == sorted(texts)
    sentences, _, _ = SST.get_dataset_splits()
    both = concat([train, sentences], field_overrides={"text": Field("text", numericalizer=Vocab())})
    assert len(both) == 150 + 6920
    assert set(both.field("text").vocab) == {*train.field("text").vocab, *sentences.field("text").vocab}
    assert both.field("label").vocab.itos == ["positive", "negative"]


def test_trees_give_sentences_or_phrases_with_two_labels_or_five(tmp_path):
    path = tmp_path / "trees.txt"
    path.write_text("\ufeff" + TREES + "\n", "utf-8", newline="\r\n")
    assert pairs(SST(path)) == [("A real gem\\/", "positive"), ("-LRB- dull", "negative")]
    assert pairs(SST(path, fine_grained=True))[1:] == [("8 1 film", "neutral"), ("-LRB- dull", "very negative")]
    phrases = ["A real gem\\/", "real gem\\/", "real", "film", "-LRB- dull", "dull"]
    assert [text for text, _ in pairs(SST(path, subtrees=True))] == phrases


@pytest.mark.parametrize("line", ["(3 (2 a)", "(3 a))", "(7 a)", "plain text", "(3 a) (3 b)", "(3 (2 a) (2 ))"])
def test_a_broken_tree_is_an_error_with_its_line(tmp_path, line):
    (tmp_path / "trees.txt").write_text(f"{TREES}{line}\n", "utf-8")
    with pytest.raises(fl.DataError, match=r"trees\.txt, line 4: expected one tree"):
        SST(tmp_path / "trees.txt")


def test_a_real_treebank(shared):
    ds = CoNLLU(shared / "conll/en_ewt-ud-dev.conllu")
    assert (len(ds), sum(len(row.form[1]) for row in ds)) == (2001, 25147)
    assert ds[0].form[1] == ["From", "the", "AP", "comes", "this", "story", ":"]
    assert (ds[0].feats[1][1], ds[0].deps[1][2]) == ({"Definite": "Def", "PronType": "Art"}, [("obl:from", "4")])
    batch = next(iter(Iterator(ds, 2, shuffle=False)))
    assert batch.form.shape == batch.upos.shape == batch.head.shape
    assert batch.head[0, :8].tolist() == [3, 3, 4, 0, 6, 4, 4, -1]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("2 b", "10 cells"),
        ("2" + "\t_" * 10, "10 cells"),
        ("1" + "\t_" * 9, "the id 2"),
        ("2.0" + "\t_" * 9, "the id 2"),
        ("x-" + "\t_" * 9, "the id 2"),
        ("2\t" + "\t_" * 8, "form is empty"),
        ("2" + "\tx" * 9, "as the head"),
        ("2" + "\t3" * 9, "0 to 2, .* as the head"),
    ],
)
def test_a_broken_word_is_an_error_with_its_line(tmp_path, line, complaint):
    (tmp_path / "a.conllu").write_text("# text\n1" + "\t_" * 9 + f"\n{line}\n")
    with pytest.raises(fl.DataError, match=rf"a\.conllu, line 3: .*{complaint}"):
        CoNLLU(tmp_path / "a.conllu")


def test_treebanks_that_were_joined_or_went_through_a_spreadsheet(tmp_path):
    words = "1-2\tGo!" + "\t_" * 8, "1\tGo\tgo\tVERB\t_\t\t0\troot\t\t", "2\t!" + "\t_" * 8 + "\t", "2.1" + "\t_" * 9
    (tmp_path / "a.conllu").write_text("\n".join(["\ufeff# text", *words, "\t" * 9, ""]) * 2, "utf-8")
    rows = [(row.form[1], row.head[1], row.feats[1], row.deps[1]) for row in CoNLLU(tmp_path / "a.conllu")]
    assert rows == [(["Go", "!"], [0, None], [None, None], [None, None])] * 2


def test_an_error_names_its_own_file_among_several(tmp_path):
    (tmp_path / "a.txt").write_text(TREES, "utf-8")
    (tmp_path / "b.txt").write_text("(3 a)\n(3 b")
    with pytest.raises(fl.DataError, match=r"b\.txt, line 2"):
        SST(tmp_path / "*.txt")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("reader", [SST, CoNLLU])
def test_another_encoding_is_an_error_with_a_way_out_that_exists(tmp_path, reader, encoding):
    (tmp_path / "a").write_text("(3 café)\n", encoding)
    with pytest.raises(fl.DataError, match=r"a, line 1: .*Save the file as UTF-8 text\.$"):
        reader(tmp_path / "a")


def test_a_treebank_of_comments_is_an_error(tmp_path):
    (tmp_path / "a.conllu").write_text("# text\n")
    with pytest.raises(fl.DataError, match=r"a\.conllu: it has no sentences"):
        CoNLLU(tmp_path / "a.conllu")


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (SST, TREES),
        (CoNLLU, "# a\n1-2" + "\t_" * 9 + "\n1\té\ta\tX\t_\tA=b\t2\tr\t2:r\t_\n2" + "\t0" * 9 + "\n\n"),
        (partial(embedding_matrix, vocab=Vocab.from_itos(["a", "é"])), "3 2\na 1.5 -2\nb 0 0\né 1e-3 4\n"),
        (Vocab.load, '{"feedline_vocab": 1, "itos": [{"special": "PAD", "token": "p"}, 1, 11], "freqs": [[1, 2]]}'),
    ],
    ids=["SST", "CoNLLU", "vectors", "vocabulary"],
)
@pytest.mark.filterwarnings("ignore:.*its first line announces")
def test_a_damaged_file_is_read_or_named(tmp_path, read, text):
    rng, path, named = random.Random(0), tmp_path / "damaged", []
    for _ in range(100):
        data, at = bytearray(text.encode()), rng.randrange(len(text))
        data[at : at + rng.choice([0, 1, 5, 999])] = rng.choices(b"\t\n\r ()-.19_|\0\xff", k=rng.randrange(3))
        path.write_bytes(data)
        try:
            read(path)
        except fl.DataError as error:
            named.append(error.path)
    assert len(named) > 30
    assert set(named) == {str(path)}


class TestDownloads:
    @pytest.fixture
    def publish(self, tmp_path, monkeypatch):
        """Serves an archive of these files on loopback, in place of a corpus. Returns the requests so far."""
        requests = []

        class Handler(SimpleHTTPRequestHandler):
            def log_request(self, *_):
                requests.append(self.path)

        def publish(module, files):
            for name, text in files.items():
                (tmp_path / "files" / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / "files" / name).write_text(text, "utf-8")
            kind, name = ("zip", "a.zip") if module.CORPUS.url.endswith("zip") else ("gztar", "a.tar.gz")
            shutil.make_archive(str(tmp_path / "a"), kind, tmp_path / "files")
            method = module.CORPUS.checksum.partition(":")[0]
            checksum = f"{method}:{hashlib.new(method, (tmp_path / name).read_bytes()).hexdigest()}"
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            monkeypatch.setattr(module, "CORPUS", replace(module.CORPUS, url=url, checksum=checksum))
            return requests

        monkeypatch.setenv("FEEDLINE_DATA", str(tmp_path / "empty"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
            thread = threading.Thread(target=server.serve_forever, args=[0.01])
            thread.start()
            yield publish
            server.shutdown()
            thread.join()

    def test_sst_is_fetched_once_with_a_progress_bar(self, publish, monkeypatch, capsys):
        requests = publish(sst, {f"trees/{name}.txt": TREES for name in ("train", "dev", "test")})
        monkeypatch.setattr("feedline.data.progress.DELAY", 0)
        monkeypatch.setattr("sys.stderr.isatty", lambda: True)
        for _ in range(2):
            assert [len(ds) for ds in SST.get_dataset_splits()] == [2, 2, 2]
        assert requests == ["/a.zip"]
        assert "downloading sst" in capsys.readouterr().err

    def test_imdb_is_unpacked(self, publish):
        publish(imdb, {f"aclImdb/{split}/{kind}/0.txt": kind for split in ("train", "test") for kind in ("pos", "neg")})
        assert [pairs(ds) for ds in IMDB.get_dataset_splits()] == [[("pos", "positive"), ("neg", "negative")]] * 2

    @pytest.mark.parametrize(("damage", "complaint"), [(lambda p: p.write_text("<html>"), "SHA256"), (None, "404")])
    def test_a_failed_download_says_what_to_do_and_leaves_nothing(self, publish, tmp_path, damage, complaint):
        publish(sst, {"trees/train.txt": TREES})
        (damage or type(tmp_path).unlink)(tmp_path / "a.zip")
        with pytest.raises(fl.FeedlineError, match=f"(?s){complaint}.*FEEDLINE_DATA"):
            SST.get_dataset_splits()
        assert {path.name for path in (corpus.cache_folder() / "datasets").iterdir()} <= {".sst.lock"}
