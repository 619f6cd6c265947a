"""Rows as the tables and the plot of docs/performance.md.

A section's table lies between `<!-- SECTION -->` and `<!-- end -->`.
"""

import os
import platform
import re
from itertools import groupby
from pathlib import Path

PAGE = Path("docs/performance.md")
SCALES = {"s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs")], "B": [(1e6, "MB"), (1e3, "KB")]}


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}" if value >= 10 else f"{value:.2f}"


def amount(value, unit):
    scales = SCALES.get(unit, [(1, unit)])
    scale, name = next((each for each in scales if value >= each[0]), scales[-1])
    return f"{figure(value / scale)} {name}"


def comparison(row):
    """The peer's cost, hropedb's over that, and who won."""
    if row.theirs is None:
        return ["", "", ""]
    ratio = row.ours / row.theirs
    shown = figure(ratio) if ratio >= 0.1 else f"1/{row.theirs / row.ours:,.0f}"
    result = "won" if ratio < 0.95 else "lost" if ratio > 1.05 else "even"
    return [amount(row.theirs, row.unit), shown, result]


def table(rows):
    yield "| Work | hropedb | Against | Which takes | Ratio | |"
    yield "| --- | ---: | --- | ---: | ---: | --- |"
    for work, group in groupby(rows, lambda row: row.work):
        for number, row in enumerate(group):
            ours = ["", ""] if number else [work, amount(row.ours, row.unit)]
            yield "| " + " | ".join([*ours, row.against, *comparison(row)]) + " |"


def machine():
    cpu, listing = platform.machine(), Path("/proc/cpuinfo")
    details = listing.read_text() if listing.exists() else ""
    if found := re.search(r"model name\s*: (.*)", details):
        cpu = found[1]
    return (
        f"{os.cpu_count()} cores of {cpu}, {platform.system()}, Python {platform.python_version()}"
    )


def plot(rows, path):
    import matplotlib.pyplot as plt

    shown = rows[::-1]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    _, axes = plt.subplots(figsize=(10, 0.25 * len(shown) + 1), layout="constrained")
    places, ratios = range(len(shown)), [row.ours / row.theirs for row in shown]
    colours = ["#2a7f62" if ratio <= 1 else "#c8553d" for ratio in ratios]
    axes.barh(places, [ratio - 1 for ratio in ratios], left=1, height=0.7, color=colours)
    axes.set_yticks(places, [f"{row.work} / {row.against}" for row in shown])
    axes.set(xscale="log", ylim=(-1, len(shown)))
    axes.set_xticks([0.25, 0.5, 1, 2, 4], ["0.25", "0.5", "1", "2", "4"])
    axes.minorticks_off()
    axes.set_xlabel("hropedb's CPU time over the other's. Green bars win.")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    plt.savefig(path, metadata={"Date": None, "Creator": None})


def write(section, rows):
    """Replaces that section's table."""
    start, end = f"<!-- {section} -->\n", "<!-- end -->\n"
    before, found, rest = PAGE.read_text().partition(start)
    assert found, f"{PAGE} has no place for {section}"
    lines = [*table(rows), "", f"`make bench ONLY={section}`, on {machine()}.", ""]
    PAGE.write_text(before + start + "\n".join(lines) + end + rest.partition(end)[2])
    if section == "everyday":
        plot(rows, PAGE.with_suffix(".svg"))
