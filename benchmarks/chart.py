"""The README's chart: a bar for each workload that has a target, from 1x to its ratio on a logarithmic axis."""

import math
from html import escape

from benchmarks.race import Race

# In the chart's order. A workload that is not listed comes last, under its own name.
TITLES = {
    "pad-short": "Padding short sequences",
    "pad-long": "Padding long sequences",
    "text": "Text to a vocabulary and ids",
    "tfrecord": "Streaming TFRecord",
    "csv-stream": "Streaming CSV",
    "jsonl-stream": "Streaming JSONL",
    "stream-ranks": "Pretraining from S3, a rank of 8",
    "chat": "Chats to packed batches",
    "raw-images": "Raw images",
    "jpeg": "JPEG, cropped and resized",
    "jpeg-antialias": "JPEG, with antialiasing",
    "python": "Your own Dataset",
    "python-workers": "Your own Dataset, workers",
    "python-heavy": "Your own slow Dataset, workers",
}
HEADING = "feedline's speed over that of its fastest peer"
WIDTH, TOP, ROW = 860, 76, 28
PEER_X, RATIO_X, LEFT, RIGHT = 262, 462, 482, 836
TICKS = [digit * 10.0**power for power in range(-2, 4) for digit in (1, 2, 5)]

# It paints its own ground, since a page's theme need not be the one that the browser prefers.
STYLE = """
text { font: 14px Helvetica, Arial, sans-serif; fill: #1f2328 }
.strong { font-weight: bold } .faint { fill: #59636e } .ground { fill: #ffffff }
.grid { stroke: #d1d9e0 } .even { stroke: #59636e } .target { stroke: #1f2328; stroke-width: 3 }
.ahead { fill: #3d8fe0 } .behind { fill: #e0782f }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .faint { fill: #9198a1 } .ground { fill: #0d1117 }
  .grid { stroke: #3d444d } .even { stroke: #9198a1 } .target { stroke: #f0f6fc }
}
"""


def times(ratio: float) -> str:
    """Rounded down, so that a miss never reads as its target."""
    places = 1 if ratio >= 3 else 2
    return f"{math.floor(round(ratio * 10**places, 6)) / 10**places:.{places}f}x"


def headlines(races: dict[str, Race]) -> dict[str, Race]:
    names = [name for name in TITLES | races if name in races]
    return {TITLES.get(name, name): races[name] for name in names if races[name].target and races[name].ratio}


def description(races: dict[str, Race]) -> str:
    bars = (f"{title}: {times(race.ratio)} {race.fastest_peer}" for title, race in headlines(races).items())
    return f"A bar chart of {HEADING}. {'; '.join(bars)}."


def chart(races: dict[str, Race]) -> str:
    bars = headlines(races)
    values = [1, *(value for race in bars.values() for value in (race.ratio, race.target))]
    low, high = min(values) / 1.1, max(values) * 1.1
    bottom = TOP + ROW * len(bars)

    def x(ratio: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * math.log(ratio / low) / math.log(high / low), 1)

    shapes = [
        f'<rect class="ground" width="{WIDTH}" height="{bottom + 36}" rx="6"/>',
        _text(20, 30, HEADING, "strong"),
        _text(20, TOP - 12, "work", "faint"),
        _text(PEER_X, TOP - 12, "fastest peer", "faint"),
        _text(RATIO_X, TOP - 12, "ratio", "faint", "end"),
        _line(RIGHT - 50, TOP - 26, TOP - 8, "target"),
        _text(RIGHT, TOP - 12, "target", "faint", "end"),
    ]
    for tick in TICKS:
        if low <= tick <= high:
            shapes.append(_line(x(tick), TOP, bottom, "even" if tick == 1 else "grid"))
            shapes.append(_text(x(tick), bottom + 20, f"{tick:g}x", "faint", "middle"))
    for row, (title, race) in enumerate(bars.items()):
        y, (start, end) = TOP + ROW * row, sorted([x(1), x(race.ratio)])
        side = "ahead" if race.ratio >= 1 else "behind"
        shapes += [
            _text(20, y + 19, title),
            _text(PEER_X, y + 19, race.fastest_peer, "faint"),
            _text(RATIO_X, y + 19, times(race.ratio), "strong", "end"),
            f'<rect class="{side}" x="{start}" y="{y + 7}" width="{end - start:.1f}" height="14"/>',
            _line(x(race.target), y + 4, y + 24, "target"),
        ]
    size = f'width="{WIDTH}" height="{bottom + 36}" viewBox="0 0 {WIDTH} {bottom + 36}"'
    head = [f"<title>{escape(description(races), quote=False)}</title>", f"<style>{STYLE}</style>"]
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size}>', *head, *shapes, "</svg>\n"])


def _text(x: float, y: float, words: str, kind: str = "", anchor: str = "start") -> str:
    return f'<text class="{kind}" x="{x}" y="{y}" text-anchor="{anchor}">{escape(words, quote=False)}</text>'


def _line(x: float, top: float, bottom: float, kind: str) -> str:
    return f'<line class="{kind}" x1="{x}" x2="{x}" y1="{top}" y2="{bottom}"/>'
