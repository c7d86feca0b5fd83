"""Put the saved runs into the manual: the README's chart, and the tables of docs/speed.md.

docs/speed.json is the run of the whole benchmark, and each docs/speed-*.json a run of things that it lacks.
A page keeps a place for a part with `<!-- begin NAME -->` and `<!-- end NAME -->`.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from benchmarks.chart import chart, description, times
from benchmarks.figure import Figure
from benchmarks.race import Race
from benchmarks.run import Run

ROOT = Path(__file__).parents[1]
PLACE = re.compile(r"(<!-- begin (?P<name>\w+) -->\n).*?(<!-- end (?P=name) -->)", re.DOTALL)
Row = Sequence[str]


def outputs(root: Path) -> dict[Path, str]:
    """What each file should hold."""
    docs = root / "docs"
    runs = [Run.load(path) for path in [docs / "speed.json", *sorted(docs.glob("speed-*.json"))]]
    names = [name for run in runs for name in [*run.races, *run.probes]]
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(f"two saved runs have {', '.join(twice)}; a figure stands once, so delete one of them")
    races = {name: race for run in runs for name, race in run.races.items()}
    probes = {name: figures for run in runs for name, figures in run.figures().items()}
    picture = f"![{description(races)}](docs/speed.svg)\n\nOn {runs[0].machine}."
    return {
        docs / "speed.svg": chart(races),
        root / "README.md": filled(root / "README.md", chart=picture),
        docs / "speed.md": filled(
            docs / "speed.md",
            machine=provenance(runs),
            ratios=table(
                ["workload", "the work", "fastest peer", "ratio", "target", "of its limit"], ratio_rows(races)
            ),
            sides=table(["workload", "side", "rows/s", "spread", "first batch", "peak memory"], side_rows(races)),
            probes=table(["probe", "measures", "from", "ratio", "at most"], probe_rows(probes)),
        ),
    }


def filled(page: Path, **parts: str) -> str:
    text = page.read_text("utf-8")
    if (places := sorted(place["name"] for place in PLACE.finditer(text))) != sorted(parts):
        raise ValueError(f"{page} must have one place each for {sorted(parts)}, and has {places}")
    return PLACE.sub(lambda place: f"{place[1]}\n{parts[place['name']]}\n\n{place[3]}", text)


def provenance(runs: list[Run]) -> str:
    commands: dict[str, list[str]] = {}
    for run in runs:
        versions = ", ".join(f"{name} {version}" for name, version in run.versions.items())
        commands.setdefault(f"on {run.machine}, with {versions}", []).append(f"`{run.command}`")
    return "\n\n".join(f"Measured by {' and '.join(each)}, {where}." for where, each in commands.items())


def ratio_rows(races: dict[str, Race]) -> Iterator[Row]:
    for name, race in races.items():
        ratio = f"**{times(race.ratio)}**" if race.ratio else ""
        if race.fastest_loop:
            ratio += f"; {times(race.over(race.fastest_loop))} a loop by hand"
        target = f"{race.target:g}x, {race.verdict.replace('missed', '**missed**')}" if ratio and race.target else ""
        share = f"{race.share_of_limit:.0%}" if race.limit else ""
        yield f"`{name}`", race.summary, race.fastest_peer or "none was run", ratio, target, share


def side_rows(races: dict[str, Race]) -> Iterator[Row]:
    for name, race in races.items():
        rows = [
            (
                "**feedline**" if side == "feedline" else side,
                _rate(result.rows_per_second),
                f"{result.spread:.0%}",
                f"{result.first_batch_seconds * 1e3:,.1f} ms",
                f"{result.peak_bytes / 1e6:,.0f} MB",
            )
            for side, result in sorted(race.results.items(), key=lambda item: -item[1].rows_per_second)
        ]
        rows += [(side, "not installed", "", "", "") for side in race.missing]
        if race.limit:
            rows.append((f"*limit: {race.limit}*", _rate(race.limit_rows_per_second), "", "", ""))
        yield from _under(name, rows)


def probe_rows(probes: dict[str, list[Figure]]) -> Iterator[Row]:
    def row(figure: Figure) -> Row:
        if figure.value is None:
            return figure.summary, figure.detail, "", f"{figure.limit:g}"
        limit = f"{figure.limit:g}, {_verdict(figure.value <= figure.limit)}"
        return figure.summary, figure.detail, f"{figure.value:.3g}", limit

    for name, figures in probes.items():
        yield from _under(name, map(row, figures))


def table(header: Row, rows: Iterable[Row]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def _under(name: str, rows: Iterable[Row]) -> Iterator[Row]:
    return (("" if number else f"`{name}`", *row) for number, row in enumerate(rows))


def _rate(rows_per_second: float) -> str:
    return f"{float(f'{rows_per_second:.3g}'):,.0f}"


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"


if __name__ == "__main__":
    for path, text in outputs(ROOT).items():
        path.write_text(text, "utf-8")
