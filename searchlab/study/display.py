"""A sweep as an HTML table, for notebooks."""

import html
import sys
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from searchlab.formatting import format_number
from searchlab.study.outcomes import list_outcomes

if TYPE_CHECKING:
    from searchlab.study.sweep import Sweep

MAX_ROWS = 10
UPDATE_INTERVAL_SECONDS = 1.0


def render_table(sweep: "Sweep") -> str:
    """Show the best trials, and those that are running."""
    outcomes = list_outcomes(sweep)
    ranked_trials = sweep.rank_trials(count=MAX_ROWS)
    running_trials = [trial for trial in sweep.trials if outcomes[trial] == "running"]
    shown_trials = ranked_trials + [trial for trial in running_trials if trial not in ranked_trials][:MAX_ROWS]
    names = list(sweep.space.searched)
    rows = [_render_row("th", ["trial", "state", *sweep.space.metric, "epochs", *names])]
    for trial in shown_trials:
        values = trial.values or [""] * len(sweep.space.metric)
        params = [trial.params.get(name, "") for name in names]
        rows.append(_render_row("td", [trial.number, outcomes[trial], *values, trial.epochs, *params]))
    ended_count = sum(trial.state != "running" for trial in sweep.trials)
    total = f" of {sweep.planned_trials}" if sweep.planned_trials else ""
    caption = ", ".join([f"Sweep {sweep.name}: {sweep.state}", f"{ended_count}{total} trials ended", *sweep.labels])
    errors = (f"Trial {trial.number}: {trial.error.splitlines()[-1]}" for trial in sweep.trials if trial.error)
    notes = filter(None, [sweep.time_budget_warning, sweep.checkpoint_warning, next(errors, None)])
    paragraphs = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
    table = f"<table><caption>{html.escape(caption)}</caption>{''.join(rows)}</table>"
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}{paragraphs}</div>'


def _render_row(tag: str, values: Iterable[Any]) -> str:
    texts = (format_number(value) if isinstance(value, float) else str(value) for value in values)
    return "<tr>" + "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts) + "</tr>"


class NotebookProgress:
    """Keeps one table up to date in a notebook's cell. Elsewhere it does nothing."""

    def __init__(self) -> None:
        shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
        self._is_notebook = hasattr(shell, "kernel")
        self._handle: Any = None
        self._next_update = 0.0

    def show_progress(self, sweep: "Sweep") -> None:
        if time.monotonic() >= self._next_update:
            self.show_sweep(sweep)

    def show_sweep(self, sweep: "Sweep") -> None:
        if not self._is_notebook:
            return
        from IPython.display import HTML, display

        self._next_update = time.monotonic() + UPDATE_INTERVAL_SECONDS
        if self._handle:
            self._handle.update(HTML(render_table(sweep)))
        else:
            self._handle = display(HTML(render_table(sweep)), display_id=True)
