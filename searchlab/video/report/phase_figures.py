"""Phase ribbons and the confusion matrix."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from searchlab.metrics.segments import find_segments
from searchlab.report.plotting import (
    BLUE,
    PALETTE,
    Figure,
    create_axis,
    create_figure,
    create_row_axis,
    create_trace,
    escape_label,
    format_label,
    subsample_evenly,
)

MAX_RIBBON_FRAMES = 1000
MAX_LEGEND_CLASSES = 20
MAX_ANNOTATED_CLASSES = 8
MAX_LABELED_CLASSES = 40


class Ribbon(NamedTuple):
    video: str
    accuracy: float
    truth: np.ndarray
    predicted: np.ndarray


def build_ribbons_figure(ribbons: Sequence[Ribbon], classes: Sequence[str]) -> Figure:
    """Draw one bar for each segment, and one trace for each class. Unlabelled frames stay blank."""
    bars: dict[int, list[tuple[int, int, float, str]]] = {}
    for index, ribbon in enumerate(ribbons):
        frames = subsample_evenly(range(len(ribbon.truth)), MAX_RIBBON_FRAMES)
        edges = [*frames, len(ribbon.truth)]
        for kind, phases, y in (("truth", ribbon.truth, index - 0.2), ("predicted", ribbon.predicted, index + 0.2)):
            for start, end, phase in zip(*find_segments(phases[frames]), strict=True):
                bars.setdefault(int(phase), []).append((edges[start], edges[end] - edges[start], y, kind))
    traces = []
    for phase in sorted(bars.keys() - {-1}):
        starts, lengths, y_values, kinds = zip(*bars[phase], strict=True)
        hover = "%{customdata}: " + escape_label(classes[phase]) + "<br>from frame %{base}"
        name = classes[phase] if len(classes) <= MAX_LEGEND_CLASSES else None
        marker = {"color": _select_color(phase, len(classes)), "line": {"width": 0}}
        style = {"type": "bar", "orientation": "h", "width": 0.36, "marker": marker}
        traces.append(create_trace(lengths, y_values, hover, name, base=starts, customdata=kinds, **style))
    y_axis = create_row_axis([f"{ribbon.video}, accuracy {ribbon.accuracy:.3f}" for ribbon in ribbons], 14)
    legend_height = 20 * len(traces) if len(classes) <= MAX_LEGEND_CLASSES else 0
    return create_figure(
        traces, create_axis("frame"), y_axis, 100 + 44 * len(ribbons) + legend_height, barmode="overlay"
    )


def build_confusion_figure(counts: np.ndarray, classes: Sequence[str]) -> Figure:
    indices = list(range(len(classes)))
    names = [format_label(name) for name in classes]
    heatmap = create_trace(
        indices,
        indices,
        "%{customdata}<br>%{z:.4f}",
        type="heatmap",
        z=counts / np.maximum(counts.sum(1, keepdims=True), 1),
        customdata=[[f"true: {true}<br>predicted: {predicted}" for predicted in names] for true in names],
        zmin=0,
        zmax=1,
        colorscale=[[0, "white"], [1, BLUE]],
        showscale=False,
        texttemplate="%{z:.2f}" if len(classes) <= MAX_ANNOTATED_CLASSES else "",
    )
    tick_indices = subsample_evenly(indices, MAX_LABELED_CLASSES)
    ticks = {"tickvals": tick_indices, "ticktext": [format_label(classes[index], 16) for index in tick_indices]}
    y_axis = create_axis("true phase", autorange="reversed", **ticks)
    return create_figure([heatmap], create_axis("predicted phase", **ticks), y_axis, 280 + 18 * len(tick_indices))


def _select_color(index: int, class_count: int) -> str:
    """Beyond the palette, golden-ratio steps of the hue separate consecutive classes."""
    return (
        PALETTE[index]
        if class_count <= len(PALETTE)
        else f"hsl({index * 222.5 % 360:.0f}, 65%, {40 + index % 2 * 22}%)"
    )
