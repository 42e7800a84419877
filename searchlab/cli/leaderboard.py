"""A sweep on the terminal: its leaderboard, and its progress as a live display or as log lines."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from searchlab.cli.output import build_table, get_console
from searchlab.execution.programs.history import EPOCH_KEY
from searchlab.formatting import format_assignments, format_duration, format_labels, format_number, format_param
from searchlab.study.advice import build_advice
from searchlab.study.origin import format_trial_number
from searchlab.study.outcomes import describe_result, is_training, list_outcomes
from searchlab.study.sweep import CHECKPOINT_DIRECTORY, Sweep
from searchlab.study.trial import Trial

MAX_RANKED_ROWS = 10
MAX_ERRORS = 3
LOG_INTERVAL_SECONDS = 30.0
"""Running trials are logged when no line has been written for this long."""


def render_leaderboard(sweep: Sweep, *, show_all: bool = False) -> RenderableType:
    ranked = sweep.rank_trials()
    front = sweep.pareto if len(sweep.space.metric) > 1 else []
    outcomes = list_outcomes(sweep)
    objectives = [] if sweep.refit else sweep.space.metric
    rows = [
        [
            format_trial_number(sweep, trial) + (" *" if trial in front else ""),
            outcomes[trial],
            *(format_number(trial.values[index] if trial.values else None) for index in range(len(objectives))),
            f"{trial.best.number if trial.best else '-'}/{trial.epochs}",
            _format_params(sweep, trial),
        ]
        for rank, trial in enumerate(ranked)
        if show_all or rank < MAX_RANKED_ROWS or is_training(trial) or trial in front
    ]
    parts: list[RenderableType] = [Text(_format_title(sweep), style="bold"), Text(_format_counts(sweep, outcomes))]
    if rows:
        parts += ["", build_table(["trial", "state", *objectives, "best/epochs", "params"], rows)]
    if front:
        parts.append(Text("* on the Pareto front"))
    if len(rows) < len(ranked):
        parts.append(Text(f"and {len(ranked) - len(rows)} more"))
    for params in sweep.enqueued_params:
        parts.append(Text(f"Enqueued: {format_assignments(sweep.space.select_searched(params))}"))
    return Group(*parts)


def _render_summary(sweep: Sweep, show_all: bool) -> RenderableType:
    """Render the leaderboard, the best trial's metrics, and the trials' errors."""
    parts = [render_leaderboard(sweep, show_all=show_all)]
    best = sweep.best
    if best and best.best:
        estimate = sweep.estimate
        if estimate and estimate.method != "best_epoch":
            parts += ["", Text(f"Estimate for new data: {estimate}", style="bold"), Text(f"  {estimate.description}")]
        parts += ["", Text(f"Best: trial {best.number}, at epoch {best.best.number}", style="bold")]
        parts += [
            Text(f"  {name}  {format_number(value)}") for name, value in best.metrics.items() if name != EPOCH_KEY
        ]
        if best.kept and sweep.finished:
            parts.append(Text(f"  files  {sweep.path / CHECKPOINT_DIRECTORY / best.kept.checkpoint}"))
    for warning in filter(None, [sweep.time_budget_warning, sweep.checkpoint_warning]):
        parts += ["", Text(warning)]
    numbers_by_error = defaultdict(list)
    for trial in sweep.trials:
        if error := trial.get_error():
            numbers_by_error[error].append(str(trial.number))
    error_limit = len(numbers_by_error) if show_all else MAX_ERRORS
    for error, numbers in list(numbers_by_error.items())[:error_limit]:
        noun = "Trials" if len(numbers) > 1 else "Trial"
        parts += ["", Text(f"{noun} {', '.join(numbers)}: {error}")]
    if len(numbers_by_error) > error_limit:
        parts += ["", Text(f"{len(numbers_by_error) - error_limit} more errors: `searchlab status {sweep.name} --all`")]
    return Group(*parts)


def print_sweep_summary(console: Console, sweep: Sweep, *, show_all: bool = False) -> None:
    """The advice is printed apart, because a command into which Rich has inserted line breaks cannot be pasted."""
    console.print(_render_summary(sweep, show_all), soft_wrap=False)
    advice = build_advice(sweep)
    if advice:
        console.print("", *advice.reasons, f"To continue the search: {advice.command}", sep="\n")


@contextmanager
def display_progress() -> Iterator[Callable[[Sweep], None]]:
    """Yield a `progress` callback that writes to stderr."""
    console = get_console(stderr=True)
    if not console.is_terminal:
        yield _ProgressLogger(console).log_progress
        return
    console.soft_wrap = False
    estimator = _ProgressEstimator()
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:

        def update_display(sweep: Sweep) -> None:
            fraction, time_left = estimator.estimate_progress(sweep)
            total = None if fraction is None else 1
            bar = ProgressBar(total=total, completed=fraction or 0, width=min(60, console.width))
            live.update(Group(bar, Text(f" {time_left}"), render_leaderboard(sweep)), refresh=True)

        yield update_display


class _ProgressEstimator:
    """Extrapolates from the trials that ended or paused in the current run of the sweep."""

    def __init__(self) -> None:
        self._initial_state: tuple[int, float] | None = None

    def estimate_progress(self, sweep: Sweep) -> tuple[float | None, str]:
        """Return the completed fraction, if it is known, and a description of the time left."""
        ended_count = sum(not is_training(trial) for trial in sweep.trials)
        self._initial_state = self._initial_state or (ended_count, sweep.elapsed)
        initial_count, initial_elapsed = self._initial_state
        fractions = []
        seconds_left = []
        if sweep.planned_trials:
            fractions.append(ended_count / sweep.planned_trials)
            if ended_count > initial_count:
                seconds_per_trial = (sweep.elapsed - initial_elapsed) / (ended_count - initial_count)
                seconds_left.append((sweep.planned_trials - ended_count) * seconds_per_trial)
        if sweep.space.time:
            fractions.append(sweep.elapsed / sweep.space.time)
            seconds_left.append(sweep.space.time - sweep.elapsed)
        fraction = max(fractions, default=None)
        if ended_count == len(sweep.trials) and (fraction or 0) >= 1:
            return fraction, "finishing"
        if not seconds_left:
            return fraction, "time left not known yet"
        return fraction, f"about {format_duration(max(0, min(seconds_left)))} left"


class _ProgressLogger:
    """For output that is not a terminal: a line when a trial first pauses or ends, and another if it then completes."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._estimator = _ProgressEstimator()
        self._logged_states: dict[int, str] | None = None
        self._last_log_time = 0.0

    def log_progress(self, sweep: Sweep) -> None:
        _, time_left = self._estimator.estimate_progress(sweep)
        idle_trials = [trial for trial in sweep.trials if not is_training(trial)]
        if self._logged_states is None:
            self._logged_states = {trial.number: trial.state for trial in idle_trials}
            self._last_log_time = sweep.elapsed
            suffix = f"; resuming after {len(idle_trials)} trials" if sweep.trials else ""
            self._console.print(_format_title(sweep) + suffix)
        logged = self._logged_states
        trials = [
            trial
            for trial in idle_trials
            if trial.number not in logged or trial.state not in (logged[trial.number], "stopped", "running")
        ]
        if not trials and sweep.elapsed - self._last_log_time >= LOG_INTERVAL_SECONDS:
            trials = list(filter(is_training, sweep.trials))
        if not trials:
            return
        best = None if sweep.refit else sweep.best
        best_text = f"; best {format_number(best.value)} (trial {format_trial_number(sweep, best)})" if best else ""
        for trial in trials:
            if not is_training(trial):
                logged[trial.number] = trial.state
            outcome = "paused" if trial.is_paused else trial.state
            result = describe_result(sweep, trial)
            self._console.print(
                f"[{len(logged)}/{_get_trial_total(sweep) or '?'}] "
                f"trial {format_trial_number(sweep, trial)} {outcome} "
                f"at epoch {trial.epochs}: {result.splitlines()[-1]}{best_text}; {time_left}"
            )
        self._last_log_time = sweep.elapsed


def _format_title(sweep: Sweep) -> str:
    data = f" on {sweep.data.name}" if sweep.data else ""
    return f"Sweep {sweep.name}{data}{format_labels(sweep.labels)}: {sweep.state}"


def _get_trial_total(sweep: Sweep) -> int | None:
    """Enqueued and repeated trials may exceed the planned number."""
    return sweep.planned_trials and max(sweep.planned_trials, len(sweep.trials))


def _format_counts(sweep: Sweep, outcomes: dict[Trial, str]) -> str:
    counts = Counter(outcomes.values())
    text = str(len(sweep.trials))
    if sweep.planned_trials and not sweep.finished:
        text += f" of {_get_trial_total(sweep)}"
    text += " trial" if text == "1" else " trials"
    if counts:
        text += f" ({', '.join(f'{count} {state}' for state, count in counts.items())})"
    if sweep.fold_count:
        text += f", each the mean of {sweep.fold_count} folds,"
    return f"{text} in {format_duration(sweep.elapsed)}"


def _format_params(sweep: Sweep, trial: Trial) -> str:
    names = list(sweep.space.searched)
    if sweep.space.seeds > 1:
        names.append("seed")
    values = {"seed": trial.seed} | trial.params
    return " ".join(f"{name}={format_param(values[name])}" for name in names if name in values)
