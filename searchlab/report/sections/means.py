"""A figure of means and their error bars, with one row for each configuration and a dot for each seed."""

from collections.abc import Sequence

from searchlab.report.cells import Interval
from searchlab.report.plotting import (
    BLUE,
    GRAY,
    MAX_LABEL_LINES,
    Figure,
    create_axis,
    create_figure,
    create_row_axis,
    create_trace,
    format_label,
)


def build_means_figure(
    metric: str, labels: Sequence[str], means: Sequence[Interval | None], values: Sequence[Sequence[float | None]]
) -> Figure:
    traces = []
    for index, (label, mean, seed_values) in enumerate(zip(labels, means, values, strict=True)):
        hover = format_label(label, 80) + "<br>%{x:.4~g}"
        y = [index + 0.25] * len(seed_values)
        traces.append(create_trace(seed_values, y, hover, marker={"color": GRAY, "size": 6}))
        if mean:
            traces.append(create_trace([mean.low, mean.high], [index, index], None, mode="lines", line={"color": BLUE}))
            traces.append(create_trace([mean.mean], [index], hover, marker={"color": BLUE, "size": 9}))
    line_count = min(MAX_LABEL_LINES, 1 + max(label.count(", ") for label in labels))
    return create_figure(
        traces, create_axis(metric), create_row_axis(labels), 110 + (16 + 15 * line_count) * len(labels)
    )
