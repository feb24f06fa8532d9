"""Every figure, in one seaborn theme. `show.figure` puts one into a notebook."""

import io
import math
import re
import textwrap
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from equalbits.analysis.tables import failed_attacks
from equalbits.report import labels
from equalbits.rules import LEAK_MARGIN
from equalbits.study.settings import FLOORS

PALETTE = sns.color_palette("colorblind")
FAMILIES = dict(zip(("TOPK", "BOT", "MATCH", "POST", "RAW", "SPARSE"), PALETTE, strict=False)) | {"LAB": PALETTE[9]}
FAMILIES |= {"CASCADE": PALETTE[3], "DOUBT": PALETTE[4], "WEBP": PALETTE[4], "JPEG": PALETTE[5]}
GREY, WIDE, NARROW = "#555555", 7.0, 5.0  # inches; a narrow chart can still be read on a phone
# Without hinting, a label is as wide when saved as when it was placed.
THEME = sns.axes_style("whitegrid", {"grid.color": "0.92"}) | sns.plotting_context("paper", 0.95)
themed = matplotlib.rc_context(THEME | {"text.parse_math": False, "text.hinting": "no_hinting"})


def _colour(name: str) -> Any:
    return next((FAMILIES[word] for word in re.findall(r"\w+", name) if word in FAMILIES), GREY)


def _blank(width: float, height: float, note: str) -> Figure:
    figure = Figure((width, height), layout="constrained")
    FigureCanvasAgg(figure)
    if note:
        figure.suptitle(textwrap.fill(note, round(16 * width)), fontsize=8, color=GREY)
    return figure


def _new(
    height: float, note: str = "", widths: tuple[int, ...] = (1,), width: float = WIDE, **settings: Any
) -> tuple[Figure, Any]:
    figure = _blank(width, height, note)
    return figure, figure.subplots(1, len(widths), width_ratios=widths, subplot_kw=settings)


def _label(axes: Axes, points: dict[str, tuple[float, float]]) -> None:
    labels.place(axes, points, {name: 0.8 * np.array(to_rgb(_colour(name))) for name in points})


@themed
def svg(figure: Figure, **metadata: str) -> bytes:
    """The same bytes for the same figure, with its letters as shapes, so that they need no font."""
    drawn = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "equalbits"}):
        figure.savefig(drawn, format="svg", metadata={"Date": None, "Creator": None} | metadata)
    return drawn.getvalue()


def _widen(axes: Axes, room: float) -> None:
    scale = axes.xaxis.get_transform()
    low, high = scale.transform(np.array(axes.get_xlim()))
    axes.set_xlim(*scale.inverted().transform(np.array([low, high + (high - low) * room])))


def _lines(axes: Axes, lines: dict[str, tuple[Any, Any]], room: float = 0.3) -> None:
    """Lines named at their last points, in room added on the right."""
    for name, (x, y) in lines.items():
        sns.lineplot(x=x, y=y, ax=axes, color=_colour(name), marker="o", ms=3.5, lw=1, estimator=None)
    axes.margins(y=0.12)
    _widen(axes, room)
    _label(axes, {name: (x[-1], y[-1]) for name, (x, y) in lines.items()})


def _picture(axes: Axes, image: np.ndarray, **style: Any) -> None:
    axes.imshow(image, interpolation="nearest", **style)
    axes.set(xticks=[], yticks=[], frame_on=False, anchor="N")
    axes.grid(False)


def _mosaic(rows: np.ndarray, edge: float) -> np.ndarray:
    """Tiles (rows, columns, height, width, ...) side by side, each in a frame of one pixel."""
    framed = np.pad(rows, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)][: rows.ndim], constant_values=edge)
    return np.concatenate([np.concatenate(row, axis=1) for row in framed])


@themed
def learning_curves(histories: dict[str, dict[str, Any]], ylabel: str) -> Figure:
    figure, axes = _new(2.6 + len(histories) / 14, xlabel="epoch", ylabel=ylabel)
    axes.xaxis.get_major_locator().set_params(integer=True)
    curves = {name[:48]: (np.arange(len(h["loss"])) + 1, h["loss"]) for name, h in histories.items()}
    _lines(axes, curves, room=min(1, max(map(len, curves), default=0) / 36))
    return figure


@themed
def features(image: np.ndarray, maps: np.ndarray) -> Figure:
    """An image beside the first channels of the client's output."""
    figure, (left, right) = _new(1.7, widths=(1, 4))
    shown = maps[np.arange(16) % len(maps)].reshape(2, 8, *maps.shape[1:])
    _picture(left, image)
    _picture(right, _mosaic(shown, np.nan), cmap=sns.color_palette("mako", as_cmap=True))
    left.set_xlabel("the image")
    right.set_xlabel(f"{min(16, len(maps))} of its {len(maps)} channels; lighter is larger")
    return figure


@themed
def message_bits(messages: dict[str, tuple[np.ndarray, list[int]]], most: int = 64) -> Figure:
    """One message of each arm, from its bits and its fields' widths. A shade marks every other field."""
    figure, axes = _new(0.9 + 0.22 * len(messages))
    cells = np.ones((len(messages), most, 3))
    for row, (name, (bits, widths)) in enumerate(messages.items()):
        ink = (0.12 + 0.88 * bits[:most]) * (1 - 0.3 * np.repeat(np.arange(len(widths)) % 2, widths)[:most])
        cells[row, : len(ink)] -= ink[:, None] * (1 - np.array(to_rgb(_colour(name))))
    axes.pcolormesh(cells, edgecolors="white", lw=0.6)
    names = [f"{labels.shortened(name, 24)} ({len(bits):,})" for name, (bits, _) in messages.items()]
    axes.set_yticks(np.arange(len(messages)) + 0.5, names)
    axes.set(xlabel=f"bit (the first {most} at most); filled cells are ones", ylim=(len(messages), 0), frame_on=False)
    return figure


@themed
def calibration(answers: dict[str, tuple[np.ndarray, np.ndarray]]) -> Figure:
    """Accuracy against confidence in ten equally full bins, from each arm's confidences and hits."""
    figure, axes = _new(3.4, xlabel="confidence after the temperature", ylabel="dev accuracy")
    axes.axline((0.5, 0.5), slope=1, color=GREY, lw=0.6, ls=":")
    for name, (confidence, correct) in answers.items():
        bins = pd.DataFrame({"x": confidence, "y": correct}).groupby(pd.Series(confidence).rank(pct=True) // 0.1001)
        style: dict[str, Any] = {"label": labels.shortened(name), "color": _colour(name)}
        sns.lineplot(bins.mean(), x="x", y="y", marker="o", ms=3.5, lw=1, ax=axes, **style)
    return figure


@themed
def panel(rows: dict[str, np.ndarray], note: str = "") -> Figure:
    """A row of images for each name. Many rows go in two blocks, each under the first row and with fewer images."""
    first, *others = rows
    blocks = np.array_split(others, 1 + (len(others) > 8))
    figure, panels = _new(0.9 + 0.55 * len(blocks[0]) / len(blocks) ** 0.5, note, widths=(1,) * len(blocks))
    for axes, block in zip(np.atleast_1d(panels), blocks, strict=True):
        images = np.stack([rows[name] for name in (first, *block)])[:, : 8 if len(blocks) == 1 else 5]
        _picture(axes, _mosaic(images, 255))
        names = [labels.shortened(name, 24) for name in (first, *block)]
        axes.set_yticks((images.shape[2] + 2) * (np.arange(len(images)) + 0.5), names, size=8.5)
    return figure


@themed
def bootstrap(draws: dict[str, np.ndarray], note: str) -> Figure:
    figure, axes = _new(2.4, note, xlabel="leakage saved by the first arm (dB)", ylabel="draws")
    sns.histplot(draws, bins=60, element="step", palette=[GREY, FAMILIES["TOPK"]][: len(draws)], ax=axes)
    return figure


@themed
def seeds_and_intervals(rows: pd.DataFrame, seeds: list[int], note: str) -> Figure:
    """One difference in leakage: its value in each seed, then its mean under each interval."""
    values = [float(value) for value in rows["seeds"].iloc[0].split()]
    figure, axes = _new(1.1 + 0.24 * (len(values) + len(rows)), note)
    axes.axvline(0, color=GREY, lw=0.8)
    axes.axvline(math.copysign(LEAK_MARGIN, rows["mean"].iloc[0]), color=GREY, lw=0.8, ls="--")
    names = [f"95% interval: {kind}" for kind in rows["interval"]]
    sns.scatterplot(x=values, y=[f"seed {seed}" for seed in seeds], color=GREY, ax=axes)
    sns.scatterplot(x=rows["mean"].to_numpy(), y=names, color=FAMILIES["TOPK"], ax=axes)
    axes.hlines(names, rows["low"], rows["high"], color=FAMILIES["TOPK"])
    axes.set_xlabel(
        f"leakage that {rows['first'].iloc[0]} saves over {rows['second'].iloc[0]} (dB); dashed: the margin"
    )
    axes.set_ylim(len(values) + len(rows) - 0.4, -0.6)
    return figure


@themed
def tradeoff(summary: pd.DataFrame, note: str) -> Figure:
    """Accuracy against leakage. A line joins one format at several caps, and a crowded corner gets a closer look."""
    table = summary.set_index("arm").dropna(subset="excess")
    table = table.rename({arm: f"{arm} (the attack failed)" for arm in failed_attacks(summary)})
    arms = table.drop(list(FLOORS), errors="ignore").assign(percent=100 * table["accuracy"]).sort_values("bits")
    arms["line"] = arms.index.str.replace(r"@\d+", "@", regex=True)
    corner = arms[(arms["percent"] > arms["percent"].max() - 7) & (arms["excess"] < arms["excess"].min() + 0.7)]
    views = [arms, corner] if 6 <= len(corner) < len(arms) else [arms]
    figure = _blank(NARROW, 3.8 + 2.8 * (len(views) - 1), note)
    panels = figure.subplots(len(views), squeeze=False, height_ratios=(2, 3)[: len(views)])[:, 0]
    colours = {line: _colour(line) for line in arms["line"]}
    if arms["excess"].max() > 2:
        panels[0].set_xscale("symlog", linthresh=1, linscale=1)
        ticks = [tick for tick in (0, 0.5, 1, 2, 4, 8, 16, 32) if tick < 2 * arms["excess"].max()]
        panels[0].set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    for axes, view in zip(panels, views, strict=True):
        axes.axvline(0, color=GREY, lw=0.8, ls="--")
        style: dict[str, Any] = {"marker": "o", "lw": 0.6, "sort": False, "estimator": None, "legend": False}
        sns.lineplot(view, x="excess", y="percent", hue="line", palette=colours, ax=axes, **style)
        axes.set(xlabel="", ylabel="test accuracy (%)")
        axes.margins(0.08, 0.15)
        _widen(axes, 0.15)
    panels[-1].set_xlabel("leakage (dB); the dashed line is what the true class alone gives")
    if len(views) > 1:
        panels[1].set_title("the box above, enlarged", size=8, color=GREY)
        for connector in panels[0].indicate_inset(inset_ax=panels[1], edgecolor=GREY, lw=0.5).connectors:
            connector.set_visible(False)
        views[0] = arms.drop(corner.index)
    for axes, view in zip(panels, views, strict=True):
        _label(axes, {str(name): (row["excess"], row["percent"]) for name, row in view.iterrows()})
    return figure


@themed
def accuracy_by_bits(summary: pd.DataFrame, aim: float) -> Figure:
    """Accuracy against mean bits, with a line for each format and a dashed one at the accuracy that is aimed for."""
    arms = summary.dropna(subset="accuracy").sort_values("mean_bits")
    families = arms.groupby(arms["arm"].str.replace(r"@\d+", "", regex=True))
    figure, axes = _new(3.6, width=NARROW, xlabel="mean bits for one image", ylabel="test accuracy (%)", xscale="log")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.axhline(100 * aim, color=GREY, lw=0.8, ls="--")
    lines = {str(name): (rows["mean_bits"].to_numpy(), 100 * rows["accuracy"].to_numpy()) for name, rows in families}
    _lines(axes, lines, room=0.12)
    return figure


@themed
def saturation(arms: pd.DataFrame, note: str) -> Figure:
    """Leakage against the number of training pairs, for the attackers that have a curve."""
    first = arms[arms["seed"] == arms["seed"].iloc[0]]
    lines = {
        f"{arm} by {base}": tuple(rows.sort_values("pairs")[["pairs", "excess"]].to_numpy().T)
        for (arm, base), rows in first.groupby(["arm", first["attacker"].str.replace(r"-\d+-pairs$", "", regex=True)])
        if (rows["role"] == "curve").any()
    }
    figure, axes = _new(2.8, note, xlabel="training pairs", ylabel="leakage (dB)", xscale="log")
    axes.axhline(0, color=GREY, lw=0.8, ls="--")
    axes.set_xticks(ticks := sorted({int(n) for x, _ in lines.values() for n in x}), [f"{n:,}" for n in ticks])
    axes.minorticks_off()
    _lines(axes, lines, room=0.4)
    return figure
