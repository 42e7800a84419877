"""Figures, as the JSON that plotly.js draws. plotly's Python classes are not used, because they are slow to build."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from searchlab.formatting import strip_control_characters

BLUE = "#0072b2"
LIGHT_BLUE = "#56b4e9"
ORANGE = "#e69f00"
RED = "#d55e00"
GRAY = "#a0a7ae"
BLACK = "#1d2733"
# Okabe and Ito's palette, which most color-blind readers can distinguish.
PALETTE = (BLUE, ORANGE, "#009e73", "#cc79a7", LIGHT_BLUE, RED, "#f0e442", "#444444")
OUTCOME_COLORS = {
    "stopped": GRAY,
    "paused": GRAY,
    "diverged": RED,
    "failed": RED,
    "running": LIGHT_BLUE,
    "completed": BLUE,
}
MAX_MARKERS = 500
"""In one figure. The browser draws each as an SVG element."""
MAX_LABEL_LINES = 4

Figure = dict[str, Any]
Trace = dict[str, Any]
Axis = dict[str, Any]


def escape_label(text: str) -> str:
    """plotly.js interprets tags, entities, `%{}` and `$`, in labels and in hover text alike."""
    return re.sub(r"[&<>%$]", lambda match: f"&#{ord(match[0])};", strip_control_characters(text))


def truncate_label(label: str, max_length: int = 32) -> str:
    """Elide the middle of `label`, because long names tend to differ at their ends."""
    label = strip_control_characters(label)
    half_length = max_length // 2
    return label if len(label) <= max_length else f"{label[:half_length]}…{label[1 - half_length :]}"


def format_label(text: str, max_length: int = 32) -> str:
    return escape_label(truncate_label(text, max_length))


def create_figure(traces: Iterable[Trace], x_axis: Axis, y_axis: Axis, height: int = 340, **layout: Any) -> Figure:
    """`height` is in pixels. page.js adds the style that all figures share."""
    return {"data": list(traces), "layout": {"xaxis": x_axis, "yaxis": y_axis, "height": height, **layout}}


def create_trace(x: Any, y: Any, hover: str | None, name: str | None = None, **attributes: Any) -> Trace:
    """Return markers, unless `attributes` has a `mode`. `hover` is a template, and `name` adds a legend entry."""
    trace = {"x": x, "y": y, "mode": "markers", "showlegend": bool(name), "name": format_label(name or "", 40)}
    hover_attributes = {"hovertemplate": f"{hover}<extra></extra>"} if hover else {"hoverinfo": "skip"}
    return trace | hover_attributes | attributes


def create_axis(title: str, **attributes: Any) -> Axis:
    return {"title": {"text": format_label(title, 40)}, **attributes}


def create_row_axis(labels: Sequence[str], line_length: int = 20) -> Axis:
    """Return a y-axis whose row `index`, from the top, has `labels[index]`. A label wraps after each comma."""
    texts = []
    for label in labels:
        lines = label.split(", ", MAX_LABEL_LINES - 1)
        texts.append("<br>".join(format_label(line, line_length) for line in lines))
    return {"tickvals": list(range(len(labels))), "ticktext": texts, "range": [len(labels) - 0.5, -0.5]}


def create_score_axis(title: str, values: Sequence[float], sign: int) -> Axis:
    """Return an axis that excludes extremely bad `values`. `sign` is 1 if higher is better, else -1."""
    scores = sign * np.array(values)
    best_score = scores.max()
    cutoff = best_score - 5 * (best_score - np.quantile(scores, 0.25))
    if scores.min() < cutoff < best_score:
        return create_axis(title, range=sorted((sign * cutoff, sign * (best_score + (best_score - cutoff) / 20))))
    return create_axis(title)


def subsample_evenly[T](items: Sequence[T], max_count: int) -> list[T]:
    """Return at most `max_count` evenly spaced items, including the first and the last."""
    if len(items) <= max_count:
        return list(items)
    return [items[index] for index in np.linspace(0, len(items) - 1, max_count).round().astype(int)]


def subsample_ranking[T](items: Sequence[T], max_count: int) -> list[T]:
    """Return at most `max_count` of `items`, which are best first: a fifth from the top, and the rest evenly spaced."""
    top_count = max_count // 5
    return [*items[:top_count], *subsample_evenly(items[top_count:], max_count - top_count)]
