"""The tables in docs/benchmarks.md, and a chart drawn from them."""

import re
from pathlib import Path

from bench.harness import Row

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
CHART = PAGE.with_suffix(".svg")
HEADER = "| work | ours | peer | its time | ratio | target | also measured |\n" + "|---" * 7 + "|"


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 0.1 else ("ms", 1e3) if seconds >= 1e-4 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}" if seconds < 1000 else f"{seconds:.0f} s"


def line(row: Row):
    ratio = row.peer / row.ours
    target = "" if row.target is None else f"{row.target:.3g}x"
    if row.target is not None and ratio < row.target:
        target += ", missed"
    shown = f"**{ratio:.0f}x**" if ratio >= 100 else f"**{ratio:.3g}x**"
    cells = row.work, duration(row.ours), row.peer_name, duration(row.peer), shown, target, row.note
    return f"| {' | '.join(cells)} |"


def publish(suite, rows):
    start, end = f"<!-- {suite} -->", f"<!-- /{suite} -->"
    before, _, rest = PAGE.read_text().partition(start)
    table = "\n".join([HEADER, *map(line, rows)])
    PAGE.write_text(f"{before}{start}\n{table}\n{end}{rest.partition(end)[2]}")


def chart():
    """Every row that has a target."""
    import matplotlib

    matplotlib.use("svg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 8})
    from matplotlib import pyplot, ticker

    pattern = r"^\| (.+?) \| .+? \| (.+?) \| .+? \| \*\*(.+?)x\*\* \| ([\d.]+)x(, missed)? \|"
    rows = re.findall(pattern, PAGE.read_text(), re.MULTILINE)[::-1]
    labels = [f"{work}, against {peer}".replace("`", "") for work, peer, *_ in rows]
    places = range(len(rows))
    figure, axes = pyplot.subplots(figsize=(10, 0.2 * len(rows) + 1), layout="constrained")
    colours = ["#d9822b" if row[4] else "#2b7bba" for row in rows]
    axes.barh(places, [float(row[2]) - 1 for row in rows], left=1, color=colours)
    axes.scatter([float(row[3]) for row in rows], places, marker="|", color="black", zorder=3)
    axes.set_yticks(places, labels)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}x"))
    axes.set_xlabel("the peer's time over ours; ticks are targets")
    axes.axvline(1, color="grey", linewidth=0.5)
    axes.margins(y=0.01)
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})
