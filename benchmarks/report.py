"""Results as tables."""

from rich import box
from rich.table import Column, Table

from benchmarks.figure import Figure
from benchmarks.race import Race


def race_table(name: str, race: Race) -> Table:
    table = _table(f"{name}: {race.summary}", "rows/s", "spread", "turns", "feedline is", "first batch", "peak memory")
    ours = race.results["feedline"].rows_per_second
    for side, result in sorted(race.results.items(), key=lambda item: -item[1].rows_per_second):
        table.add_row(
            side,
            f"{result.rows_per_second:,.0f}",
            f"{result.spread:.0%}",
            str(len(result.epoch_seconds)),
            "" if side == "feedline" else f"{ours / result.rows_per_second:.2f}x",
            f"{result.first_batch_seconds * 1e3:.1f} ms",
            f"{result.peak_bytes / 1e6:,.0f} MB",
        )
    if race.limit:
        rate = race.limit_rows_per_second
        table.add_row(f"limit: {race.limit}", f"{rate:,.0f}", "", "", f"{ours / rate:.2f}x")
    for side, module in race.missing.items():
        table.add_row(side, f"missing ({module})")
    return table


def ratio_table(races: dict[str, Race]) -> Table:
    table = _table("Against the fastest peer", "rows/s", "fastest peer", "ratio", "target", "over a loop by hand")
    for name, race in races.items():
        rate = f"{race.results['feedline'].rows_per_second:,.0f}"
        if race.ratio is None:
            table.add_row(name, rate, "missing")
            continue
        target = f"{race.target:g}x {race.verdict.replace('missed', 'MISSED')}" if race.target else ""
        loop = f"{race.over(race.fastest_loop):.2f}x" if race.fastest_loop else ""
        table.add_row(name, rate, race.fastest_peer, f"{race.ratio:.2f}x", target, loop)
    return table


def figure_table(figures: list[Figure]) -> Table:
    table = _table("Other targets", "measured", "ratio", "at most")
    for figure in figures:
        if figure.value is None:
            table.add_row(figure.summary, figure.detail, "missing", f"{figure.limit:g}")
        else:
            limit = f"{figure.limit:g} {_verdict(figure.value <= figure.limit)}"
            table.add_row(figure.summary, figure.detail, f"{figure.value:.3f}", limit)
    return table


def _table(title: str, *headers: str) -> Table:
    columns = (Column(header, justify="right") for header in headers)
    return Table("", *columns, title=title, title_justify="left", box=box.SIMPLE_HEAD, min_width=100)


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"
