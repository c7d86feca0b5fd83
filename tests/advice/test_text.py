"""Each way out that an error or a warning of feedline.text gives is followed here, and gives the right rows."""

import json
import pickle
import zipfile
from dataclasses import replace

import pytest

import feedline as fl
from feedline.text import (
    BOS,
    PAD,
    UNK,
    BucketIterator,
    Dataset,
    Field,
    Iterator,
    LabelField,
    MultilabelField,
    MultioutputField,
    Special,
    TabularDataset,
    Vocab,
    concat,
    embedding_matrix,
)
from feedline.text.datasets import SST, CoNLLU, sst

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # advice that was followed leaves no warning

TEXTS = ["a b a", "b"]
PADDED = [[2, 3, 2], [3, 1, 1]]


def loaded(field, values=TEXTS):
    return TabularDataset({"x": values}, {"x": field})


def words(**options):
    return Field("x", **{"numericalizer": Vocab(), **options})


def tokens(ds):
    return [row.x[1] for row in ds]


def served(ds, **options):
    (batch,) = Iterator(ds, shuffle=False, **options)
    return [row.tolist() if hasattr(row, "tolist") else row for row in batch.x]


def from_loader(ds):
    (batch,) = fl.DataLoader(ds, len(ds))
    return [row.tolist() for row in batch["x"]]


def ignored(advice):
    return pytest.warns(UserWarning, match=advice)


class TestIgnoredArguments:
    """Each keeps its result."""

    @pytest.mark.parametrize(
        ("option", "padded"), [({"fixed_length": 2}, [[2, 3], [3, 1]]), ({"padding_token": 1}, PADDED)]
    )
    def test_padding_of_an_unpadded_field(self, option, padded):
        with ignored(f"ignores {next(iter(option))}, since disable_batch_matrix.*Remove one"):
            field = words(disable_batch_matrix=True, **option)
        assert served(loaded(field)) == served(loaded(words(disable_batch_matrix=True))) == [[2, 3, 2], [3]]
        assert served(loaded(words(**option))) == padded

    def test_a_padding_token_beside_pad(self):
        with ignored(r"ignores padding_token.*Remove the argument, or leave PAD\(\) out"):
            field = words(padding_token=9)
        assert served(loaded(field)) == served(loaded(words())) == PADDED
        assert served(loaded(words(numericalizer=Vocab(specials=UNK()), padding_token=9))) == [[1, 2, 1], [2, 9, 9]]

    def test_a_missing_data_token_where_none_may_be_missing(self):
        with ignored("ignores missing_data_token.*allow_missing_data=True"):
            field = LabelField("x", missing_data_token=9)
        assert served(loaded(field, ["a"])) == [[0]]
        field = LabelField("x", missing_data_token=9, allow_missing_data=True)
        assert served(loaded(field, ["a", None])) == [[0], [9]]

    @pytest.mark.parametrize(
        ("option", "expected"),
        [
            ({"fixed_length": 2}, [[2, 3], [-1, -1]]),
            ({"padding_token": 1}, [[2, 3, 2], [-1, -1, -1]]),
            ({"missing_data_token": 9}, [[2, 3, 2], [9, 9, 9]]),
        ],
    )
    def test_options_for_numbers_on_words(self, option, expected):
        values = ["a b a", None]
        with ignored(rf"ignores {next(iter(option))}.*numericalizer, such as Vocab\(\)"):
            ds = loaded(Field("x", allow_missing_data=True, **option), values)
        assert served(ds) == [["a", "b", "a"], None]
        assert served(loaded(words(allow_missing_data=True, **option), values)) == expected

    def test_a_fixed_length_with_no_padding_id(self):
        with ignored("ignores fixed_length in an fl.DataLoader.*padding_token="):
            ds = loaded(words(numericalizer=ord, fixed_length=2))
        assert from_loader(ds) == [[97, 98, 97], [98]]
        assert from_loader(loaded(words(numericalizer=ord, fixed_length=2, padding_token=0))) == [[97, 98], [98, 0]]

    @pytest.mark.parametrize(
        ("option", "expected"),
        [({"tokenizer": "split-,"}, ["A", "b c"]), ({"pretokenize_hooks": str.lower}, ["a,b", "c"])],
    )
    def test_how_an_output_would_tokenize(self, option, expected):
        with ignored(f"ignores its {next(iter(option))}.*MultioutputField.*Give the argument to that"):
            ds = loaded(MultioutputField([Field("x", **option)]), ["A,b c"])
        assert tokens(ds) == [["A,b", "c"]]
        for output in Field("x"), Field("x", **option):
            assert tokens(loaded(MultioutputField([output], **option), ["A,b c"])) == [expected]

    @pytest.mark.parametrize(
        ("option", "expected"),
        [
            ({"tokenizer": "split-,"}, (None, ["A b"])),
            ({"pretokenize_hooks": str.lower}, (None, ["a", "b"])),
            ({"posttokenize_hooks": lambda raw, tokens: (raw, tokens[:1])}, (None, ["A"])),
            ({"keep_raw": True}, ("A b", ["A", "b"])),
            ({"numericalizer": Vocab(specials=BOS())}, (None, [BOS(), "A", "b"])),
        ],
    )
    def test_how_an_override_would_tokenize(self, option, expected):
        field = words(**option)
        with ignored("concat takes the tokens as they are. Load the datasets with this field"):
            ds = concat([loaded(words(), ["A b"])], [field])
        assert ds[0].x == (None, ["A", "b"])
        assert concat([loaded(field, ["A b"])], [field])[0].x == expected

    def test_skip_header_of_a_file_that_has_none(self, tmp_path):
        (path := tmp_path / "rows.jsonl").write_text('{"x": "a"}\n{"x": "b"}\n')
        with ignored("skip_header is ignored.*Leave it out"):
            ds = TabularDataset(path, [words()], skip_header=True)
        assert tokens(ds) == tokens(TabularDataset(path, [words()])) == [["a"], ["b"]]

    def test_skip_header_against_the_format(self, tmp_path):
        (path := tmp_path / "rows.csv").write_text("x\na\n")
        with ignored("header=False. Remove one of the two"):
            ds = TabularDataset(path, [words()], fl.CSV(header=False), skip_header=True)
        assert tokens(ds) == tokens(TabularDataset(path, [words()], fl.CSV(header=False))) == [["x"], ["a"]]
        assert tokens(TabularDataset(path, [words()], fl.CSV(), skip_header=True)) == [["a"]]

    def test_workers_for_a_filter(self):
        ds, short = loaded(words()), lambda row: len(row.x[1]) == 1
        with ignored("ignores num_workers.*Leave it out"):
            kept = ds.filter(short, num_workers=2)
        assert tokens(kept) == tokens(ds.filter(short)) == [["b"]]

    def test_two_fields_to_stratify_by(self):
        ds = TabularDataset({"x": list("aabb"), "y": list("cdcd")}, [LabelField("x"), LabelField("y")])
        with ignored("ignores strata_field_name.*Give one of the two"):
            first, _ = ds.split(0.5, strata_field_name="y", stratify="x", shuffle=False)
        assert tokens(first) == tokens(ds.split(0.5, stratify="x", shuffle=False)[0]) == ["a", "b"]
        assert tokens(ds.split(0.5, True, "y", shuffle=False)[0]) == ["a", "a"]

    def test_a_seed_for_a_split_in_order(self):
        ds = loaded(LabelField("x"), list("abcdefgh"))
        with ignored("seed=3 has no effect.*Leave one of them out"):
            first, _ = ds.split(0.5, random_state=3, shuffle=False)
        assert tokens(first) == tokens(ds.split(0.5, shuffle=False)[0]) == list("abcd")
        assert tokens(ds.split(0.5, random_state=3)[0]) != tokens(ds.split(0.5, random_state=4)[0])

    @pytest.mark.parametrize("finalize", [lambda train: len(train.field("x").vocab), Dataset.finalize_fields])
    def test_datasets_to_count_that_come_too_late(self, finalize):
        train, test = loaded(words(), ["a", "b"]).split(0.5, shuffle=False)
        finalize(train)
        with ignored("not counted. Call finalize_fields earlier"):
            train.finalize_fields(train, test)
        assert served(test) == [[0]]
        train, test = loaded(words(), ["a", "b"]).split(0.5, shuffle=False)
        train.finalize_fields(train, test)
        finalize(train)
        assert served(test) == [[3]]

    def test_datasets_to_count_for_an_eager_vocabulary(self):
        def counted(eager, named):
            field = words(numericalizer=Vocab(specials=(), eager=eager))
            train, _ = loaded(field, ["a"]), loaded(field, ["b"])
            train.finalize_fields(*[train] * named)
            return field.vocab.itos

        with ignored(r"Remove eager=True, or call finalize_fields\(\) without datasets"):
            assert counted(eager=True, named=True) == ["a", "b"]
        assert counted(eager=False, named=True) == ["a"]
        assert counted(eager=True, named=False) == ["a", "b"]

    @pytest.mark.parametrize(
        ("make", "name", "result", "before", "after"),
        [
            (lambda **given: Iterator(loaded(words()), **given), "batch_size", len, 1, 2),
            (words, "fixed_length", lambda field: served(loaded(field)), PADDED, [[2], [3]]),
            (
                lambda **given: Vocab(specials=(), **given),
                "max_size",
                lambda vocab: len(loaded(words(numericalizer=vocab)).classes["x"]),
                2,
                1,
            ),
        ],
    )
    def test_assigning_an_argument(self, make, name, result, before, after):
        made = make()
        made.note = "an attribute of the user's own"
        with ignored(f"assigning {name} has no effect. Make a new {type(made).__name__}"):
            setattr(made, name, 1)
        assert (result(made), result(make(**{name: 1}))) == (before, after)

    def test_a_subclass_may_keep_its_arguments(self):
        class Capped(Vocab):
            def __init__(self, max_size):
                super().__init__(max_size)
                self.max_size = max_size

        assert Capped(5).max_size == 5


class TestFields:
    def test_a_missing_value(self):
        rows = fl.as_dataset({"x": ["a", None]})
        with pytest.raises(fl.DataError, match=r"Fill it in, leave the row out, or .*allow_missing_data=True"):
            TabularDataset(rows, [words()])
        assert tokens(TabularDataset(rows.fill_missing({"x": "b"}), [words()])) == [["a"], ["b"]]
        assert tokens(TabularDataset(rows.filter(lambda row: row["x"] is not None), [words()])) == [["a"]]
        assert tokens(TabularDataset(rows, [words(allow_missing_data=True)])) == [["a"], None]

    def test_numbers_to_split(self):
        rows = fl.as_dataset({"x": [7, 8]})
        with pytest.raises(fl.DataError, match="tokenizer=None, or cast the column to str"):
            TabularDataset(rows, [words()])
        assert tokens(TabularDataset(rows, [words(tokenizer=None)])) == [7, 8]
        assert tokens(TabularDataset(rows.cast({"x": str}), [words()])) == [["7"], ["8"]]

    def test_several_labels(self):
        values = [["a", "b"], ["a"]]
        with pytest.raises(fl.DataError, match="use a MultilabelField"):
            loaded(LabelField("x"), values)
        assert served(loaded(MultilabelField("x"), values)) == [[1, 1], [1, 0]]

    def test_too_few_classes(self):
        with pytest.raises(ValueError, match="needs num_of_classes"):
            MultilabelField("x", numericalizer=int)
        ds = loaded(MultilabelField("x", None, int, 2), [[0], [2]])
        with pytest.raises(fl.DataError, match="Raise num_of_classes, or leave the row out"):
            served(ds)
        assert served(loaded(MultilabelField("x", None, int, 3), [[0], [2]])) == [[1, 0, 0], [0, 0, 1]]
        assert served(ds.filtered(lambda row: max(row.x[1]) < 2)) == [[1, 0]]

    def test_special_labels(self):
        with pytest.raises(ValueError, match=r"Vocab\(specials=\(\)\), or no numericalizer"):
            LabelField("x", Vocab())
        for field in LabelField("x", Vocab(specials=())), LabelField("x"):
            assert served(loaded(field, ["a", "b"])) == [[0], [1]]

    def test_a_class_for_a_vocabulary(self):
        with pytest.raises(TypeError, match=r"write Vocab\(\)"):
            Field("x", numericalizer=Vocab)
        assert served(loaded(Field("x", numericalizer=Vocab()))) == PADDED

    def test_a_numericalizer_that_varies(self):
        def growing(token):
            return ids[token] if token in ids else ids[ids.setdefault(token, 5)]

        ids = {}
        with pytest.raises(fl.DataError, match="disable_numericalize_caching=True"):
            served(loaded(LabelField("x", growing), ["a"]))
        ds = loaded(LabelField("x", growing, disable_numericalize_caching=True), ["a"])
        assert served(ds) == [[5]]
        ids["a"] = 6
        assert served(ds) == [[6]]

    def test_no_padding_id(self):
        with pytest.raises(fl.DataError, match=r"Put PAD\(\) among.*padding_token= or disable_batch_matrix=True"):
            served(loaded(words(numericalizer=Vocab(specials=()))))
        assert served(loaded(words(numericalizer=Vocab(specials=PAD())))) == [[1, 2, 1], [2, 0, 0]]
        assert served(loaded(words(numericalizer=Vocab(specials=()), padding_token=9))) == [[0, 1, 0], [1, 9, 9]]
        assert served(loaded(words(numericalizer=Vocab(specials=()), disable_batch_matrix=True))) == [[0, 1, 0], [1]]

    def test_two_names_for_the_hooks(self):
        hooks = {"pretokenize_hooks": str.upper, "pretokenization_hooks": str.upper}
        with pytest.raises(ValueError, match="give one of the two"):
            MultioutputField([words()], **hooks)
        for name, hook in hooks.items():
            assert tokens(loaded(MultioutputField([words()], **{name: hook}), ["a"])) == [["A"]]


class TestDatasets:
    def test_fewer_fields_than_columns(self):
        rows = {"id": [1], "x": ["a"]}
        with pytest.raises(ValueError, match="Put None for each column to leave out, or give a dict"):
            TabularDataset(rows, [words()])
        with pytest.raises(fl.DataError, match=r"only \[.id., .x.\]. The keys of fields must be names of columns"):
            TabularDataset(rows, {"text": words()})
        for fields in [None, words()], {"x": words()}:
            assert tokens(TabularDataset(rows, fields)) == [["a"]]

    def test_text_for_examples(self):
        with pytest.raises(fl.DataError, match="use TabularDataset"):
            Dataset([{"x": "a b"}], [words()])
        assert tokens(TabularDataset([{"x": "a b"}], [words()])) == [["a", "b"]]

    def test_tokenizing_twice(self):
        ds, field = loaded(words()), words(numericalizer=Vocab(specials=PAD()))
        with pytest.raises(TypeError, match="use concat with field_overrides"):
            TabularDataset(ds, [field])
        assert served(concat([ds], field_overrides=[field])) == [[1, 2, 1], [2, 0, 0]]

    def test_joining_other_datasets(self):
        parts = [fl.as_dataset({"x": [1]}), fl.as_dataset({"x": [2]})]
        with pytest.raises(TypeError, match=r"use fl\.concat"):
            concat(parts)
        assert fl.concat(parts).column("x").tolist() == [1, 2]

    def test_joining_two_vocabularies(self):
        parts, shared = [loaded(words(), [text]) for text in TEXTS], words()
        with pytest.raises(ValueError, match="Load them with one vocabulary, or give a new one with field_overrides"):
            concat(parts)
        assert served(concat(parts, field_overrides={"x": words()})) == PADDED
        assert served(concat([loaded(shared, [text]) for text in TEXTS])) == PADDED

    def test_arguments_of_split(self):
        ds = loaded(words(tokenizer=None), list("aabb"))
        with pytest.raises(ValueError, match="needs strata_field_name"):
            ds.split(0.5, stratified=True)
        with pytest.raises(ValueError, match="only with stratified=True"):
            ds.split(0.5, strata_field_name="x")
        assert [sorted(tokens(part)) for part in ds.split(0.5, True, "x")] == [["a", "b"]] * 2
        with pytest.raises(ValueError, match="give one of the two"):
            ds.split(seed=1, random_state=1)
        assert tokens(ds.split(seed=1)[0]) == tokens(ds.split(random_state=1)[0])
        with pytest.raises(ValueError, match="or be a list"):
            ds.split(3)
        assert list(map(len, ds.split([3, 1]))) == [3, 1]

    def test_an_iterator_after_map(self):
        mapped = loaded(words()).map(lambda row: {"x": row["x"][:1]})
        with pytest.raises(TypeError, match=r"use fl\.DataLoader"):
            Iterator(mapped)
        assert from_loader(mapped) == [[2], [3]]

    def test_buckets_with_no_key(self):
        ds = loaded(words(), TEXTS * 2)
        with pytest.raises(ValueError, match=r"give bucket_sort_key, such as .*, or sort_key"):
            BucketIterator(ds, 2)
        for name in "bucket_sort_key", "sort_key":
            batches = BucketIterator(ds, 2, **{name: lambda example: len(example.x[1])})
            assert sorted(batch.x.shape for batch in batches) == [(2, 1), (2, 3)]

    def test_two_kinds_of_output(self):
        torch = pytest.importorskip("torch")
        ds = loaded(words())
        with pytest.raises(ValueError, match="give one of the two"):
            Iterator(ds, matrix_class=torch.tensor, output="torch")
        assert served(ds, matrix_class=torch.tensor) == served(ds, output="torch") == PADDED


class TestVocabularies:
    def test_an_unknown_token(self):
        def parts(*specials):
            return loaded(words(numericalizer=Vocab(specials=specials)), ["a", "a", "b"]).split([1, 2], shuffle=False)

        _, test = parts()
        with pytest.raises(fl.DataError, match=r"Put UNK\(\) among.*with finalize_fields, or .* with filtered"):
            served(test)
        assert served(test.filtered(lambda row: all(token in test.field("x").vocab for token in row.x[1]))) == [[0]]
        assert served(parts(UNK())[1]) == [[1], [0]]
        train, test = parts()
        train.finalize_fields(train, test)
        assert served(test) == [[0], [1]]

    def test_an_unknown_training_split(self):
        field = words()
        with pytest.raises(fl.FeedlineError, match=r"counted nothing.*Call finalize_fields\(\) on the training split"):
            len(field.vocab)
        train, test = loaded(field, ["a"]), loaded(field, ["b a"])
        with pytest.raises(fl.FeedlineError, match=r"several datasets.*Call finalize_fields\(\) on the training split"):
            served(test)
        train.finalize_fields()
        assert served(test) == [[0, 2]]

    def test_what_it_was_made_without(self):
        vocab = Vocab(specials=())
        vocab += ["a"]
        vocab.finalize()
        with pytest.raises(fl.FeedlineError, match=r"Vocab\(keep_freqs=True\)"):
            vocab.get_freqs()
        with pytest.raises(ValueError, match=r"Put PAD\(\) among its specials"):
            vocab.get_padding_index()
        with pytest.raises(fl.FeedlineError, match="Add tokens before its first use"):
            vocab += ["b"]
        vocab = Vocab(specials=PAD(), keep_freqs=True)
        vocab += ["a"]
        vocab += ["b"]
        assert (vocab.get_freqs(), vocab.get_padding_index()) == ({"a": 1, "b": 1}, 0)

    def test_a_special_with_no_spelling(self):
        class Bare(Special):
            pass

        with pytest.raises(ValueError, match=r"Set token = .* in the class, or pass one"):
            Bare()
        assert str(Bare("<a>")) == "<a>"
        Bare.token = "<b>"
        assert str(Bare()) == "<b>"

    def test_tokens_that_json_cannot_hold(self, tmp_path):
        vocab = Vocab.from_itos([("a", "b")])
        with pytest.raises(TypeError, match="Pickle this vocabulary"):
            vocab.save(tmp_path / "vocab.json")
        assert pickle.loads(pickle.dumps(vocab)).itos == [("a", "b")]

    @pytest.mark.parametrize(("saved", "make"), [(["a", "b"], Vocab.from_itos), ({"b": 1, "a": 0}, Vocab.from_stoi)])
    def test_another_librarys_file(self, tmp_path, saved, make):
        (path := tmp_path / "vocab.json").write_text(json.dumps(saved))
        with pytest.raises(fl.DataError, match=make.__name__):
            Vocab.load(path)
        assert make(json.loads(path.read_text())).itos == ["a", "b"]

    def test_a_special_whose_class_is_not_defined(self, tmp_path):
        saved = {"feedline_vocab": 1, "itos": [{"special": "__main__.Late", "token": "<l>"}], "freqs": None}
        (path := tmp_path / "vocab.json").write_text(json.dumps(saved))
        with pytest.raises(fl.DataError, match="Define or import that class first"):
            Vocab.load(path)

        class Late(Special):
            token = "<l>"

        assert Vocab.load(path).itos == [Late()]


class TestFiles:
    VOCAB = Vocab.from_itos(["é", "b"])

    def test_vectors_in_another_encoding(self, tmp_path):
        (path := tmp_path / "v.txt").write_text("é 1 2\nb 3 4\n", "latin-1")
        with pytest.raises(fl.DataError, match='encoding=, such as "latin-1"'):
            embedding_matrix(path, self.VOCAB)
        assert embedding_matrix(path, self.VOCAB, encoding="latin-1").tolist() == [[1, 2], [3, 4]]

    def test_vectors_that_were_cut_short(self, tmp_path):
        def read(text):
            (tmp_path / "v.txt").write_text(text, "utf-8")
            return embedding_matrix(tmp_path / "v.txt", self.VOCAB).tolist()

        with pytest.raises(fl.DataError, match=r"line 3: .*fetch the file again"):
            read("2 2\né 1 2\nb 3")
        with ignored("announces 2 words, but it has 1.*fetch it again; if not, remove that line"):
            assert read("2 2\né 1 2\n") == [[1, 2], [0, 0]]
        assert read("2 2\né 1 2\nb 3 4") == [[1, 2], [3, 4]]
        assert read("é 1 2\n") == [[1, 2], [0, 0]]

    @pytest.mark.parametrize(
        ("kind", "column", "line"), [(SST, "text", "(4 é)\n"), (CoNLLU, "form", "1\té\t_\t_\t_\t_\t0\t_\t_\t_\n")]
    )
    def test_a_corpus_to_mend(self, tmp_path, kind, column, line):
        (path := tmp_path / "corpus.txt").write_text(line, "latin-1")
        with pytest.raises(fl.DataError, match="Save the file as UTF-8"):
            kind(path)
        path.write_text(f"\n{line[1:]}", "utf-8")
        with pytest.raises(fl.DataError, match=r"line 2: .*Mend the line"):
            kind(path)
        path.write_text(f"\n{line}", "utf-8")
        assert kind(path)[0][column][1] == ["é"]

    def test_a_download_that_fails(self, tmp_path, monkeypatch):
        monkeypatch.setattr(sst, "CORPUS", replace(sst.CORPUS, url="absent"))
        monkeypatch.delenv("FEEDLINE_DATA", raising=False)
        with pytest.raises(fl.FeedlineError, match='unpack it in a folder called "sst", and set FEEDLINE_DATA'):
            SST.get_dataset_splits()
        with zipfile.ZipFile(tmp_path / "archive.zip", "w") as archive:
            for name in "train", "dev", "test":
                archive.writestr(f"trees/{name}.txt", f"(4 {name})\n")
            archive.extractall(tmp_path / "sst")
        monkeypatch.setenv("FEEDLINE_DATA", str(tmp_path))
        assert [ds[0].text[1] for ds in SST.get_dataset_splits()] == [["train"], ["dev"], ["test"]]
