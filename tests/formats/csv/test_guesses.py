"""A guess that may be wrong gets a warning with the call for each reading, and a clean file gets none."""

import warnings

import pytest

import feedline as fl
from feedline.formats.records import survey

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def lines(line, count=12):
    return "".join(line(n) + "\n" for n in range(count))


DATA_FIRST = {
    "a label": lines(lambda n: f"{'junk' if n % 3 else 'fine'}\tnote {'x' * n}"),
    "a sentence": lines(lambda n: f"{'abcdefghijkl'[n]}|The ferry left the harbour well before {'x' * n}"),
    "one column of labels": "junk\nfine\njunk\nfine\n",
    "a label that recurs late": lines(lambda n: f"{'x' * (n % 9 + 1)},{'fine' if 0 < n < 150 else 'junk'}", 160),
    "numbered ids": lines(lambda n: f"AB-{n:04},{'x' * (n + 1)}"),
    "files": lines(lambda n: f"{'x' * (n + 1)}.jpg,{'y' * (n + 1)}"),
    "links": lines(lambda n: f"https://a.test/{'x' * n},{'y' * (n + 1)}"),
    "dates": lines(lambda n: f"2024-01-{n + 10},{'y' * (n + 1)}"),
    "translations": "Go.\tVa !\nRun!\tCours !\nWait.\tAttends.\n",
    "years": "Ada,1915,1952\nBo,1960,2001\nCy,1931,1999\n",
    "a word for a missing number": "0.4,unknown,7.5\n0.1,3,2.5\n0.2,4,1.5\n",
    "tokens and tags": "Mira\tB\nsails\tO\n\nRain\tO\nin\tO\nTarn\tI\n\nWe\tO\nwait\tO\n",
}
NAMES_FIRST = {
    "pandas' numbers above integers": "0,1,2\n7,3,9\n4,4,1\n",
    "numbers from 1": "gene,1,2,3\nabc,0.5,0.1,0.7\ndef,0.2,0.9,0.3\n",
    "wavelengths": "400.5,401.0,401.5\n0.5,0.1,0.7\n0.2,0.9,0.3\n",
    "only years": "2019,2020\n5,3\n8,9\n",
    "one year": "land,2019\nx,5\ny,3\nz,8\n",
    "a series": "0\n0.5\n0.25\n0.75\n",
    "an index": ",0\n0,5\n1,3\n2,8\n",
}
CLEAN = {
    "words": "name,town\nAda,Oslo\nBo,Bern\n",
    "numbered names": "q1,q2\na1,b7\na2,b8\n",
    "texts": "text,label\nThe ferry left the harbour well before noon.,fine\nIt came back late.,junk\n",
    "a survey": "Who?,What did you like most about the trip?\nAda,The view from the deck.\nBo,All of the food there.\n",
    "a name that is also a value": "day,kind\n2024-01-30,kind\n2024-01-31,harsh\n",
    "a word that is also a name": "word,tag\n" + lines(lambda n: f"{'x' * (n + 1)},a", 150) + "word,a\n",
    "a first row that lacks a date": "day,who\nunknown,Ada\n2024-01-30,Bo\n2024-01-31,Cy\n2024-02-01,Di\n",
    "unnamed columns that are empty": "kind,text,,\nfine,a,,\njunk,b,,\nfine,c,d,\njunk,e,,\n",
    "an abbreviation": "No.,Dept.\nA1,Sales\nA2,Stores\n",
    "years as names": "land,2019,2020\nx,1.5,2\ny,3,4\n",
    "numbered columns": "id,1,2,3\n7,0.5,0.1,0.7\n8,0.2,0.9,0.3\n",
    "numbers": "1,2,3\n4,5,6\n7,8,9\n10,11,12\n",
    "measures": "5,3.5,setosa\n4.9,3,setosa\n4.7,3.2,setosa\n4.6,3.1,setosa\n",
    "a cell of two lines": 'n,text\n1,"Dear all\nwell, no"\n2,x\n',
    "a quoted pipe": 'a|b\nx|"1|2"\ny|"say ""hi"""\n',
    "blank lines after all rows": "a\tb\n\nc\td\n\ne\tf\n\ng\th\n",
}


@pytest.mark.parametrize("name", [*DATA_FIRST, *NAMES_FIRST])
def test_a_doubtful_first_row(name, write, rows):
    text = (DATA_FIRST | NAMES_FIRST)[name]
    path, count = write("a.csv", text), len([line for line in text.splitlines() if line])
    with pytest.warns(UserWarning, match=r"a.csv, line 1: .*header=False if it is data, or header=True") as caught:
        guessed = rows(path)
    assert (len(caught), guessed) == (1, rows(path, fl.CSV(header=name in DATA_FIRST)))
    warnings.filterwarnings("ignore", '.*"unknown" is no number')
    assert [len(rows(path, fl.CSV(header=header))) for header in (False, True)] == [count, count - 1]


@pytest.mark.parametrize("name", CLEAN)
def test_a_clean_file_gives_no_warning(name, write, rows):
    assert rows(write("a.csv", CLEAN[name]))


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_header_that_comes_again(write, rows, mark, end, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 2)
    path = write("a.csv", (f'{mark}"näme",town\n' + "Ada,Oslo\nBo,Bern\n" * 20).replace("\n", end) * 2)
    with pytest.warns(UserWarning, match="line 42: this row repeats the header.*header=False.*header=True") as caught:
        guessed = rows(path)
    assert (len(caught), len(guessed), guessed) == (1, 81, rows(path, fl.CSV(header=True)))


@pytest.mark.parametrize(
    "text",
    [
        "person,,place,\nfirst,last,town,land\nAda,Ek,Oslo,Norway\nBo,Li,Bern,Swiss\n",
        "person,person\nfirst,last\nAda,Ek\nBo,Li\n",
        "Qa,Qb\nWhen?,Did you like it?\n" + lines(lambda n: f"2024-01-{n + 10},{'yes' if n % 2 else 'no'}"),
    ],
    ids=["merged cells", "pandas' levels", "a survey's questions"],
)
def test_a_header_of_two_rows(write, rows, text):
    path = write("a.csv", "# made today\n" + text)
    with pytest.warns(UserWarning, match="line 2: .*looks like names too.*skip_rows=2 .*header=True") as caught:
        guessed = rows(path)
    assert (len(caught), guessed) == (1, rows(path, fl.CSV(header=True)))
    second = rows(path, fl.CSV(skip_rows=2))
    assert (len(second), list(second[0])) == (len(guessed) - 1, text.splitlines()[1].split(","))


def test_a_title_that_may_be_a_row(write, rows):
    path = write("a.csv", "hello there,\nnice,x\nbad,y\nodd,z\n")
    with pytest.warns(UserWarning, match='"hello there" above it as a title. Pass header=False'):
        assert len(rows(path)) == 2
    assert [len(rows(path, fl.CSV(header=header))) for header in (False, True)] == [4, 2]


@pytest.mark.usefixtures("large")
def test_a_guess_is_said_again_when_the_index_is_there(write):
    path = write("a.csv", DATA_FIRST["a label"])
    for _ in range(2):
        with pytest.warns(UserWarning, match="header=False"):
            fl.read(path)


def test_shards_of_text_with_no_header(write, rows):
    paths = [write("a.csv", "fig,green\nplum,blue\n"), write("b.csv", "pear,yellow\n")]
    with pytest.raises(fl.DataError, match="If the first row of each file is data, pass header=False"):
        rows(paths)
    assert len(rows(paths, fl.CSV(header=False))) == 3


SPEECH = ["It rained.", '"We should stay', "until it stops", 'and no longer."', "They stayed."]


def transcripts(texts, delimiter="|"):
    return f"clip{delimiter}text\n" + "".join(f"c{n}{delimiter}{text}\n" for n, text in enumerate(texts))


@pytest.mark.parametrize("delimiter", "|,;")
@pytest.mark.parametrize("texts", [SPEECH, SPEECH[:-1]])
def test_quotes_that_join_whole_rows(delimiter, texts, write, rows):
    path = write("a.csv", transcripts(texts, delimiter))
    with pytest.warns(UserWarning, match="line 3: quotes make one row of 3 lines.*quote="):
        joined = rows(path)
    assert (len(joined), joined) == (len(texts) - 2, rows(path, fl.CSV(quote='"')))
    assert [row["text"] for row in rows(path, fl.CSV(quote=""))] == texts


def test_a_stream_tells_of_rows_that_are_joined_after_its_sample(write, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 2)
    with pytest.warns(UserWarning, match="line 53: quotes make one row") as caught:
        list(fl.stream(write("a.csv", transcripts(["Plain."] * 50 + SPEECH * 2))))
    assert len(caught) == 1


def test_quotes_between_pipes_are_text_if_only_that_gives_rows(write, rows):
    texts = ['The "old" mill.', *SPEECH, '"Yes," she said.', '"All of it."']
    assert [row["text"] for row in rows(write("a.csv", transcripts(texts)))] == texts


def test_quotes_between_pipes_that_may_be_text(write, rows):
    path = write("a.csv", transcripts(['The "old" mill.', '"All of it."']))
    with pytest.warns(UserWarning, match="line 3: the quotes around a cell are removed.*quote="):
        assert rows(path)[1]["text"] == "All of it."
    assert rows(path, fl.CSV(quote=""))[1]["text"] == '"All of it."'


def test_a_bad_record_tells_how_many_lines_it_took(write):
    with pytest.warns(UserWarning, match='one record of 3 lines.*quote=""'):
        fl.read(write("a.csv", 'n,text\n1,a\n2,"open\nb\n4,"shut" c\n'))
