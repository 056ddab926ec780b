"""Names beside marks, kept clear of each other. Lengths are in points."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from gpubench.plot import canvas

SIZE, MARK, HALF_LINE = 8, 4, 4.7
# Where a name's near end may stand, from its mark. All but the first two get a leader line.
OFFSETS = np.array(
    [(7, 0), (-7, 0)]
    + [
        (side * across, way * up)
        for across in (9, 20, 34, 50)
        for up in (5, 10, 19, 28, 38, 48)
        for way in (1, -1)
        for side in (1, -1)
    ],
    float,
)
ALONG_A_LEADER = np.linspace(0.2, 0.95, 6)[:, None, None]
# Against a cost of 1 for each point of distance.
COVERING, CROSSING = 200, 25
PASSES, MOST_REFINED = 4, 100


def name_in_place(ax: Axes, ends: Mapping[str, tuple[float, float]]) -> None:
    """Each name takes the nearest place that is clear of the other names, marks and leaders."""
    # The layout is not settled yet, and a caption or a legend will take some of the panel.
    room = 72 * np.array([0.95, 0.85]) * canvas.inches(ax)
    marks = (ax.transScale + ax.transLimits).transform(list(ends.values())) * room
    font = FontProperties(size=SIZE)
    widths = [text_to_path.get_text_width_height_descent(name, font, False)[0] for name in ends]
    for (name, end), choice in zip(ends.items(), _choices(marks, widths, room), strict=True):
        across, up = OFFSETS[choice]
        style: dict[str, Any] = {"ha": "left" if across > 0 else "right", "va": "center"}
        if up:
            leader = {"arrowstyle": "-", "color": canvas.FAINT, "lw": 0.6, "shrinkA": 0}
            style["arrowprops"] = leader | {"relpos": (int(across < 0), 0.5), "patchA": None}
        style |= {"textcoords": "offset points", "size": SIZE, "color": canvas.INK, "zorder": 2.5}
        style["bbox"] = {"fc": "white", "ec": "none", "pad": 0.4, "alpha": 0.85}
        ax.annotate(canvas.plain(name), end, (across, up), **style)


def _choices(marks: np.ndarray, widths: list[float], room: np.ndarray) -> list[int]:
    """Later passes let a name give way to those that were placed after it."""
    dots = np.hstack([marks - MARK, marks + MARK])
    names, chosen = np.full_like(dots, np.nan), [0] * len(marks)
    leaders = np.full((len(ALONG_A_LEADER), *dots.shape), np.nan)
    for at in [*range(len(marks))] * (PASSES if len(marks) <= MOST_REFINED else 1):
        names[at] = leaders[:, at] = np.nan
        near = marks[at] + OFFSETS
        low = near - np.column_stack([(OFFSETS[:, 0] < 0) * widths[at], [HALF_LINE] * len(near)])
        boxes = np.hstack([low, low + np.array([widths[at], 2 * HALF_LINE])])
        paths = np.tile(marks[at] + ALONG_A_LEADER * OFFSETS, 2)  # as boxes of no size
        others = np.vstack([np.delete(dots, at, axis=0), names])
        is_outside = (boxes[:, :2] < 0).any(axis=1) | (boxes[:, 2:] > room).any(axis=1)
        covered = _overlaps(boxes, others) + is_outside
        crossed = sum(_overlaps(step, others) for step in paths)
        crossed += _overlaps(boxes, leaders.reshape(-1, 4))
        best = int(np.argmin(COVERING * covered + CROSSING * crossed + np.hypot(*OFFSETS.T)))
        chosen[at], names[at], leaders[:, at] = best, boxes[best], paths[:, best]
    return chosen


def _overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """How many of `others` each box touches. A box is left, bottom, right and top."""
    (left, bottom, right, top), other = boxes.T[:, :, None], others.T
    touches = (left < other[2]) & (right > other[0]) & (bottom < other[3]) & (top > other[1])
    return touches.sum(axis=1)
