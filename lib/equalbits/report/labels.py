"""Names beside the points of a chart. No name covers another, or a point, even where points coincide."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

LONGEST, DOT = 44, 3.0  # characters; the radius of a marker, in points
ANGLES = np.radians([0, 180, 90, 270, 45, 315, 135, 225, 20, 340, 160, 200, 70, 290, 110, 250])  # the best first
GAPS = np.repeat([5.0, 11, 18, 27, 38, 52, 70, 95], len(ANGLES))
WAYS = np.tile(np.c_[np.cos(ANGLES), np.sin(ANGLES)], (len(GAPS) // len(ANGLES), 1))


def shortened(name: str, most: int = LONGEST) -> str:
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def _meet(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each box (left, bottom, right, top), whether it touches any of the others."""
    return ((boxes[:, None, :2] < others[:, 2:]) & (others[:, :2] < boxes[:, None, 2:])).all(2).any(1)


def _around(points: np.ndarray, reach: Any) -> np.ndarray:
    return np.concatenate([points - reach, points + reach], axis=-1).reshape(-1, 4)


def place(axes: Axes, points: dict[str, tuple[float, float]], colours: dict[str, Any]) -> None:
    """Give each name the nearest free place, off the lines if it can be. A name that finds none is left out."""
    figure: Any = axes.figure
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    scale = 72 / figure.dpi
    places = axes.transData.transform(np.reshape(list(points.values()), (-1, 2))) * scale
    frame, dots = axes.get_window_extent().extents * scale, _around(places, DOT)
    taken = np.vstack([dots, *(text.get_window_extent().extents * scale for text in axes.texts)])
    drawn = (line.get_transform().transform(line.get_xydata()) * scale for line in axes.lines)
    ink = np.vstack([dots, *(_around(np.linspace(line[:-1], line[1:], 40), 1) for line in drawn)])
    crowding = (np.abs(places[:, None] - places) < [60, 14]).all(2).sum(1)
    for index in np.argsort(-crowding, kind="stable"):
        name, at = list(points)[index], places[index]
        style: dict[str, Any] = {"textcoords": "offset points", "annotation_clip": False}
        text = axes.annotate(
            shortened(name), points[name], (0, 0), color=colours[name], size=8, ha="center", va="center", **style
        )
        half = text.get_window_extent().size * scale / 2 + 1
        offsets = WAYS * GAPS[:, None] + half * np.clip(3 * WAYS, -1, 1)
        boxes, leaders = (
            _around(at + offsets, half),
            np.linspace(at + WAYS * DOT, at + WAYS * GAPS[:, None], 12, axis=1),
        )
        free = (boxes[:, :2] >= frame[:2]).all(1) & (boxes[:, 2:] <= frame[2:]).all(1) & ~_meet(boxes, taken)
        if not free.any():
            text.remove()
            continue
        others = taken[~_meet(taken, dots[None, index])]
        crossing = _meet(_around(leaders, 0), others).reshape(len(boxes), -1).any(1)
        ambiguous = _meet(_around(at + offsets, half + DOT + 1), np.delete(dots, index, 0))
        best = np.where(free, GAPS + 25 * _meet(boxes, ink) + 40 * crossing + 10 * ambiguous, np.inf).argmin()
        text.set_position(offsets[best])
        taken, ink = np.vstack([taken, boxes[best]]), np.vstack([ink, _around(leaders[best], 1)])
        if best >= len(ANGLES):
            leader = {"arrowstyle": "-", "color": "0.55", "lw": 0.5, "shrinkA": 0, "shrinkB": DOT}
            axes.annotate("", points[name], WAYS[best] * GAPS[best], arrowprops=leader, **style)
