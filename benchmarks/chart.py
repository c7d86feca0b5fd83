"""The README's chart: a bar for each job and stage, from 1x to its ratio on a logarithmic axis."""

import math
from html import escape
from typing import NamedTuple

from benchmarks.race import Race

SECTIONS = {
    "Whole jobs": {
        "imagenet-recipe": "ImageNet, the full recipe",
        "multi-crop": "DINO's ten views",
        "segmentation": "Segmentation",
        "phone-photos": "12-megapixel photos",
        "chat": "Chats to packed batches",
        "stream-ranks": "Pretraining from S3, a rank of 8",
        "click-log": "A click log from Parquet",
        "click-fit": "Fitting its 26 vocabularies",
    },
    "Single stages": {
        "text": "Text to a vocabulary and ids",
        "pad-short": "Padding short sequences",
        "pad-long": "Padding long sequences",
        "tfrecord": "Streaming TFRecord",
        "csv-stream": "Streaming CSV",
        "jsonl-stream": "Streaming JSONL",
        "raw-images": "Raw images",
        "jpeg": "JPEG, cropped and resized",
        "jpeg-antialias": "JPEG, with antialiasing",
        "python": "Your own Dataset",
        "python-workers": "Your own Dataset, workers",
        "python-heavy": "Your own slow Dataset, workers",
    },
}
HEADING = "feedline's speed over that of its fastest rival"
WIDTH, TOP, HEAD, ROW = 900, 36, 36, 26
RIVAL_X, RATIO_X, LEFT, RIGHT = 250, 610, 626, 876
TICKS = [digit * 10.0**power for power in range(-2, 4) for digit in (1, 2, 5)]

# It paints its own ground, since a page's theme need not be the one that the browser prefers.
STYLE = """
text { font: 14px Helvetica, Arial, sans-serif; fill: #1f2328 }
.strong { font-weight: bold } .faint { fill: #59636e } .ground { fill: #ffffff }
.grid { stroke: #d1d9e0 } .even { stroke: #59636e }
.ahead { fill: #3d8fe0 } .behind { fill: #e0782f }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .faint { fill: #9198a1 } .ground { fill: #0d1117 }
  .grid { stroke: #3d444d } .even { stroke: #9198a1 }
}
"""


def times(ratio: float) -> str:
    """Rounded down, so that a miss never reads as its target."""
    places = 1 if ratio >= 3 else 2
    return f"{math.floor(round(ratio * 10**places, 6)) / 10**places:.{places}f}x"


class Bar(NamedTuple):
    title: str
    rival: str
    ratio: float


def bars_of(races: dict[str, Race]) -> dict[str, list[Bar]]:
    """By section. Where a loop by hand beats every library, the bar is against the loop."""

    def bar(title: str, race: Race) -> Bar:
        if race.fastest_loop:
            rival = f"a loop by hand ({times(race.ratio)} {race.fastest_peer})"
            return Bar(title, rival, race.over(race.fastest_loop))
        return Bar(title, race.fastest_peer, race.ratio)

    sections = {
        section: [bar(title, races[name]) for name, title in titles.items() if name in races and races[name].ratio]
        for section, titles in SECTIONS.items()
    }
    return {section: bars for section, bars in sections.items() if bars}


def description(races: dict[str, Race]) -> str:
    bars = (f"{bar.title}: {times(bar.ratio)} {bar.rival}" for bars in bars_of(races).values() for bar in bars)
    return f"A bar chart of {HEADING}. {'; '.join(bars)}."


def chart(races: dict[str, Race]) -> str:
    sections = bars_of(races)
    values = [1, *(bar.ratio for bars in sections.values() for bar in bars)]
    low, high = min(values) / 1.1, max(values) * 1.1
    bottom = TOP + sum(HEAD + ROW * len(bars) for bars in sections.values())

    def x(ratio: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * math.log(ratio / low) / math.log(high / low), 1)

    shapes = [f'<rect class="ground" width="{WIDTH}" height="{bottom + 36}" rx="6"/>', _text(20, 30, HEADING, "strong")]
    for tick in TICKS:
        if low <= tick <= high:
            shapes.append(_line(x(tick), TOP + HEAD, bottom, "even" if tick == 1 else "grid"))
            shapes.append(_text(x(tick), bottom + 20, f"{tick:g}x", "faint", "middle"))
    y = TOP
    for section, bars in sections.items():
        y += HEAD
        shapes.append(_text(20, y - 8, section, "strong"))
        for title, rival, ratio in bars:
            start, end = sorted([x(1), x(ratio)])
            side = "ahead" if ratio >= 1 else "behind"
            shapes += [
                _text(20, y + 18, title),
                _text(RIVAL_X, y + 18, rival, "faint"),
                _text(RATIO_X, y + 18, times(ratio), "strong", "end"),
                f'<rect class="{side}" x="{start}" y="{y + 6}" width="{end - start:.1f}" height="14"/>',
            ]
            y += ROW
    size = f'width="{WIDTH}" height="{bottom + 36}" viewBox="0 0 {WIDTH} {bottom + 36}"'
    head = [f"<title>{escape(description(races), quote=False)}</title>", f"<style>{STYLE}</style>"]
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size}>', *head, *shapes, "</svg>\n"])


def _text(x: float, y: float, words: str, kind: str = "", anchor: str = "start") -> str:
    return f'<text class="{kind}" x="{x}" y="{y}" text-anchor="{anchor}">{escape(words, quote=False)}</text>'


def _line(x: float, top: float, bottom: float, kind: str) -> str:
    return f'<line class="{kind}" x1="{x}" x2="{x}" y1="{top}" y2="{bottom}"/>'
