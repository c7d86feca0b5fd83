"""What `make docs` writes: the reference, and the chart and tables of the benchmark."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest
import torch

from benchmarks import publish
from benchmarks.chart import chart, times
from benchmarks.figure import Figure
from benchmarks.race import Race, Result
from benchmarks.run import Run
from tests.pages import ROOT
from tools import reference


@pytest.mark.parametrize("writer", [reference, publish], ids=["reference", "figures"])
def test_committed_pages_are_fresh(writer):
    if writer is reference and torch.__version__ < "2.6":
        pytest.skip("the reference shows torch's own arguments, and this release lacks in_order")
    stale = [path.name for path, text in writer.outputs(ROOT).items() if path.read_text("utf-8") != text]
    assert not stale, "run `make docs`"


def test_reference_turns_a_docstring_into_markdown():
    docstring = """Reads <this>, and `a_*`.

    Args:
        first: One: two,
            three.
        *rest: More.

    >>> 1  # doctest: +ELLIPSIS
    1
    """
    assert list(reference.markdown(docstring)) == [
        r"Reads \<this>, and `a_*`.",
        "- `first`: One: two, three.\n- `*rest`: More.",
        "```pycon\n>>> 1\n1\n```",
    ]


def race_of(ratio, target, peer="peer"):
    results = {"feedline": Result(1000 * ratio, 0.1, 0.002, 50e6, [1]), peer: Result(1000, 0.2, 0.5, 900e6, [1])}
    return Race("the work", results, {"absent": "module"}, peer, ratio, target, "copying", 16_000)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "docs").mkdir()
    for page in "README.md", "docs/speed.md":
        (tmp_path / page).write_bytes((ROOT / page).read_bytes())
    races = {"jpeg": race_of(0.5, 1.1), "pad-short": race_of(4, 4, "a | b")}
    Run("whole", "a machine", {"torch": "2"}, races).save(tmp_path / "docs/speed.json")
    return tmp_path


def test_saved_runs_become_tables(root):
    probes = {"resume": [Figure("late / early", 2.5, 2, "5 ms / 2 ms")]}
    Run("named", "a machine", {"torch": "2"}, probes=probes).save(root / "docs/speed-more.json")
    pages = publish.outputs(root)
    assert {
        "Measured by `whole` and `named`, on a machine, with torch 2.",
        "| `jpeg` | the work | peer | **0.50x** | 1.1x, **missed** | 3% |",
        r"| `pad-short` | the work | a \| b | **4.0x** | 4x, met | 25% |",
        "| `jpeg` | peer | 1,000 | 20% | 500.0 ms | 900 MB |",
        "|  | absent | not installed |  |  |  |",
        "|  | *limit: copying* | 16,000 |  |  |  |",
        "| `resume` | late / early | 5 ms / 2 ms | 2.5 | 2, **missed** |",
    } <= set(pages[root / "docs/speed.md"].splitlines())
    assert "JPEG, cropped and resized: 0.50x peer.](docs/speed.svg)\n\nOn a machine." in pages[root / "README.md"]


def test_a_second_figure_for_one_thing_is_refused(root):
    Run("again", races={"jpeg": race_of(2, 1.1)}).save(root / "docs/speed-again.json")
    with pytest.raises(ValueError, match="two saved runs have jpeg"):
        publish.outputs(root)


def test_a_page_that_lost_a_place_is_refused(root):
    (root / "README.md").write_text("<!-- begin chart -->\n")
    with pytest.raises(ValueError, match="must have one place each for"):
        publish.outputs(root)


def test_bars_run_from_parity_to_the_ratio_and_a_loss_is_shown():
    races = {"jpeg": race_of(0.5, 1), "pad-short": race_of(2, 4, "<a & b>"), "chat": race_of(4, 4)}
    svg = ElementTree.fromstring(chart(races | {"unlisted": race_of(9, 4)}))

    def spans(kind):
        bars = svg.findall(f"*[@class='{kind}']")
        return [(float(bar.get("x")), float(bar.get("x")) + float(bar.get("width"))) for bar in bars]

    (one, four), (_, two), (half, end) = *spans("ahead"), *spans("behind")
    assert [end, two - one, one - half] == pytest.approx([one, four - two, four - two], abs=0.2)
    assert float(svg.find("*[@class='even']").get("x1")) == one
    assert "<a & b>" in [shape.text for shape in svg]


def test_a_loop_by_hand_that_beats_every_peer_is_the_rival():
    race = race_of(6, 4)
    race = replace(race, results=race.results | {"loop": Result(3000, 0, 0, 0, [1])}, fastest_loop="loop")
    assert "Padding short sequences: 2.00x a loop by hand (6.0x peer)." in chart({"pad-short": race})
    assert next(publish.ratio_rows({"pad-short": race}))[3] == "**6.0x**; 2.00x a loop by hand"


def test_a_target_beyond_the_limit_is_met_near_the_limit_but_not_past_it():
    assert [race_of(ratio, 30).verdict for ratio in (12, 13, 17, 30)] == ["missed", "met at its limit", "missed", "met"]


def test_a_ratio_is_never_rounded_up_to_its_target():
    assert [times(ratio) for ratio in (19.99, 1.149, 1.15, 0.999)] == ["19.9x", "1.14x", "1.15x", "0.99x"]
