"""Rows as the table and the plot of docs/performance.md."""

import os
import platform
import re
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

import matplotlib.pyplot as plt

PAGE = Path("docs/performance.md")
PEERS = ["lmdb", "pygit2", "doltlite", "loro", "hashrope"]
SCALES = {"s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs")], "B": [(1e6, "MB"), (1e3, "KB")]}


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}" if value >= 10 else f"{value:.2f}"


def amount(value, unit):
    scales = SCALES.get(unit, [(1, unit)])
    scale, name = next((each for each in scales if value >= each[0]), scales[-1])
    return f"{figure(value / scale)} {name}"


def verdict(row):
    if row.target is None:
        return ""
    return f"{round(row.target, 2):,g}: " + ("met" if row.advantage >= row.target else "**missed**")


def table(rows):
    yield "| Work | hropedb | Against | Which takes | Ratio | Target |"
    yield "| --- | ---: | --- | ---: | ---: | --- |"
    for work, group in groupby(rows, lambda row: row.work):
        for number, row in enumerate(group):
            ours = ["", ""] if number else [work, amount(row.ours, row.unit)]
            theirs = [row.against, amount(row.theirs, row.unit), figure(row.advantage)]
            yield "| " + " | ".join([*ours, *theirs, verdict(row)]) + " |"


def machine():
    cpu, listing = platform.machine(), Path("/proc/cpuinfo")
    if listing.exists() and (found := re.search(r"model name\s*: (.*)", listing.read_text())):
        cpu = found[1]
    peers = ", ".join(f"{name} {version(name)}" for name in PEERS)
    system = f"{platform.system()}, Python {platform.python_version()}"
    return f"{os.cpu_count()} cores of {cpu}, {system}; {peers}."


def plot(rows, path):
    shown = [row for row in rows if row.target][::-1]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    _, axes = plt.subplots(figsize=(10, 0.23 * len(shown) + 1), layout="constrained")
    places = range(len(shown))
    colours = ["#2a7f62" if row.advantage >= row.target else "#c8553d" for row in shown]
    axes.barh(places, [row.advantage - 1 for row in shown], left=1, height=0.7, color=colours)
    axes.scatter([row.target for row in shown], places, marker="|", color="black", zorder=3)
    axes.set_yticks(places, [f"{row.work} / {row.against}".replace("`", "") for row in shown])
    axes.set(xscale="log", ylim=(-1, len(shown)))
    axes.set_xlabel("Their cost over hropedb's. Ticks are targets, and red bars miss them.")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    plt.savefig(path, metadata={"Date": None, "Creator": None})


def write(rows):
    before, _, rest = PAGE.read_text().partition("<!-- table -->\n")
    after = rest.partition("<!-- end -->\n")[2]
    body = "\n".join([f"Measured on {machine()}", "", *table(rows)])
    PAGE.write_text(f"{before}<!-- table -->\n{body}\n<!-- end -->\n{after}")
    plot(rows, PAGE.with_suffix(".svg"))
