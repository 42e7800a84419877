"""Which trial a free worker trains, and which trials pause, by the rules in `asha.py`."""

import math
import shutil
from collections import deque
from collections.abc import Callable

import numpy as np

from searchlab.study.asha import compute_priorities, is_in_top_fraction, list_poor_trials
from searchlab.study.events import ControlSelected, PauseChanged, RoundStarted
from searchlab.study.forecast import Forecaster
from searchlab.study.recorder import StudyRecorder
from searchlab.study.trial import Trial

CONTINUE_PRIORITY = 0.8
"""A promotion needs 1. The margin avoids a pause that the next few trials would undo."""
RESTART_COST = 2
"""A trial without a checkpoint trains its epochs again, and the next rung is twice as far."""
CONTROL_FRACTION = 0.1
"""Of all epochs."""
TRIALS_PER_INITIAL_CONTROL = 4
MAX_INITIAL_CONTROLS = 2
"""A sweep with a limit on `trials` trains these early, or it would have no trials left when it learns from them."""
MAX_START_CONTROLS = 3
MIN_TRIALS_BEFORE_CONTROLS = 6
DEFAULT_PAUSED_BYTES = 2 * 10**9
MAX_FREE_DISK_FRACTION = 0.1
MIN_ROUND_SIZE = 4
ROUND_GROWTH = 0.5


class Scheduler:
    """The caller commits the events that it records."""

    def __init__(self, recorder: StudyRecorder, can_start_trial: Callable[[], bool], *, can_save: bool) -> None:
        self._recorder = recorder
        self._sweep = recorder.sweep
        self._space = recorder.sweep.space
        self._can_start_trial = can_start_trial
        self._can_save = can_save
        running_trials = [trial for trial in self._sweep.trials if trial.state == "running"]
        self.queue = deque(trial for trial in running_trials if not trial.is_paused)
        """The trials that continue as soon as a worker is free."""
        self._paused_sizes = {trial.number: _get_size(trial) for trial in running_trials if trial.is_paused}
        """In bytes, by trial number, for the paused trials that have left their workers."""
        self._evicted_numbers: set[int] = set()
        """Of the stopped trials that may be promoted. A finished sweep stays finished unless it has new work."""
        if running_trials or can_start_trial():
            self._evicted_numbers = {trial.number for trial in self._sweep.trials if _is_restartable(trial)}
        self._max_paused_bytes = self._get_max_paused_bytes()
        self._latest_size_bytes = 0
        self._priorities = np.zeros(0)
        self._priorities_key: tuple[Forecaster, int] | None = None

    @property
    def has_trials(self) -> bool:
        return bool(self.queue or self._paused_sizes or self._evicted_numbers)

    def select_trial(self, *, is_idle: bool, can_promote: bool) -> Trial | None:
        """Prefer a queued trial, then a promotion, then a new trial. `is_idle` means that no trial is training."""
        if not self.queue and not self._space.repeatable:
            self._fill_queue(1, can_promote=can_promote)
        elif not self.queue and is_idle:
            self._start_round(can_promote=can_promote)
        if self.queue:
            return self.queue.popleft()
        if is_idle:
            self._evicted_numbers.clear()
            for number in sorted(self._paused_sizes):
                self._recorder.end_trial(self._sweep.trials[number], "stopped", is_promotable=True)
            self._paused_sizes.clear()
        return None

    def count_promotions(self) -> int:
        """Return how many of the paused and evicted trials could be promoted now."""
        return int(np.count_nonzero(self._rate_candidates()[1] >= 1))

    def handle_rung(self, trial: Trial) -> None:
        """Pause or stop `trial`, unless it has earned its next rung."""
        if trial.number < self._recorder.baseline_trial_count or trial.is_repeat or trial.is_control:
            return
        forecaster = self._recorder.get_forecaster(trial)
        if self._space.asha and self._space.asha.reduction:
            if not is_in_top_fraction(forecaster.curves, trial.number, self._space.asha.reduction):
                self._recorder.end_trial(trial, "stopped")
            return
        priorities = self._get_priorities(forecaster)
        if priorities[trial.number] >= CONTINUE_PRIORITY:
            return
        if not self._can_save:
            self._stop_or_select_control(trial, forecaster)
        elif self._is_storage_full() and priorities[trial.number] < self._get_lowest_priority():
            self._evict_trial(trial)
        else:
            self._recorder.record_event(PauseChanged(trial_number=trial.number, is_paused=True))

    def add_trial(self, trial: Trial) -> None:
        """Take back an unfinished trial that has left its worker."""
        if not trial.is_paused:
            self.queue.append(trial)
            return
        self._paused_sizes[trial.number] = _get_size(trial)
        if not self._space.repeatable:
            self._latest_size_bytes = _get_size(trial)
            self._enforce_storage_limit()

    def remove_trial(self, trial: Trial) -> None:
        if trial in self.queue:
            self.queue.remove(trial)
        self._paused_sizes.pop(trial.number, None)
        self._evicted_numbers.discard(trial.number)

    def _fill_queue(self, count: int, *, can_promote: bool) -> None:
        """Queue promotions, and then new trials, up to `count` of each."""
        trials = self._select_promotions(count) if can_promote else []
        for trial in trials:
            self.remove_trial(trial)
            if trial.is_paused:
                self._recorder.record_event(PauseChanged(trial_number=trial.number, is_paused=False))
            else:
                self._recorder.reopen_trial(trial)
        self.queue += trials
        while len(self.queue) < count and self._can_start_trial():
            self.queue.append(self._recorder.start_trial())

    def _start_round(self, *, can_promote: bool) -> None:
        """Decide a batch of tasks from finished rounds only. Its size does not depend on the number of workers."""
        if self._sweep.round_numbers:
            self._recorder.record_event(RoundStarted(numbers=[]))
        if not (self.has_trials or self._can_start_trial()):
            return
        self._recorder.rebuild_models()
        self._enforce_storage_limit()
        self._fill_queue(max(MIN_ROUND_SIZE, int(ROUND_GROWTH * len(self._sweep.trials))), can_promote=can_promote)
        self._recorder.record_event(RoundStarted(numbers=[trial.number for trial in self.queue]))
        self._recorder.rebuild_models()

    def _select_promotions(self, count: int) -> list[Trial]:
        """Return a control if one is due, and the trials with the highest priorities."""
        numbers, priorities = self._rate_candidates()
        order = np.argsort(-priorities, kind="stable")[:count]
        selected = numbers[order[priorities[order] >= 1]].tolist()
        control_number = self._select_control(numbers[priorities < 1])
        if control_number is not None:
            self._recorder.record_event(ControlSelected(trial_number=control_number))
            selected.insert(0, control_number)
        return [self._sweep.trials[number] for number in selected[:count]]

    def _select_control(self, numbers: np.ndarray) -> int | None:
        """Prefer a `start` entry, even if no control is due, because its author expects it to end well."""
        if not len(numbers) or len(self._sweep.trials) < MIN_TRIALS_BEFORE_CONTROLS:
            return None
        start_count = min(len(self._space.start), MAX_START_CONTROLS) * self._space.seeds
        if numbers.min() < self._recorder.baseline_trial_count + start_count:
            return int(numbers.min())
        numbers = numbers[numbers >= self._sweep.first_widened_number]
        if not len(numbers) or not self._is_control_due():
            return None
        return int(list_poor_trials(self._recorder.forecaster, numbers)[0])

    def _rate_candidates(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers of the paused and evicted trials, and their priorities."""
        numbers = np.array([*sorted(self._paused_sizes), *sorted(self._evicted_numbers)], int)
        if not len(numbers):
            return numbers, np.zeros(0)
        priorities = self._get_priorities(self._recorder.forecaster)[numbers]
        priorities[len(self._paused_sizes) :] /= RESTART_COST
        return numbers, priorities

    def _get_priorities(self, forecaster: Forecaster) -> np.ndarray:
        key = (forecaster, forecaster.curves.update_count)
        if key != self._priorities_key:
            self._priorities_key = key
            arguments = (forecaster, self._recorder.get_cost_exponent(), self._sweep.planned_trials)
            self._priorities = compute_priorities(*arguments)
            # The trials of the narrower space would enlarge the quotas until nearly every later trial continued.
            if first_number := self._sweep.first_widened_number:
                self._priorities[first_number:] = compute_priorities(*arguments, first_number)[first_number:]
        return self._priorities

    def _is_control_due(self) -> bool:
        curves = self._recorder.forecaster.curves
        initial_count = min(MAX_INITIAL_CONTROLS, (self._sweep.planned_trials or 0) // TRIALS_PER_INITIAL_CONTROL)
        allowed_count = initial_count + CONTROL_FRACTION * curves.count_epochs() / curves.milestones[-1]
        has_trials = len(self._sweep.trials) >= MIN_TRIALS_BEFORE_CONTROLS
        return has_trials and self._sweep.control_count + 1 <= allowed_count

    def _stop_or_select_control(self, trial: Trial, forecaster: Forecaster) -> None:
        """A trial that cannot save must become a control now or never."""
        may_be_control = trial.number in self._sweep.round_numbers[-1:] or not self._space.repeatable
        numbers = np.flatnonzero(forecaster.curves.rows["level"])
        if may_be_control and self._is_control_due() and trial.number in list_poor_trials(forecaster, numbers):
            self._recorder.record_event(ControlSelected(trial_number=trial.number))
        else:
            self._recorder.end_trial(trial, "stopped")

    def _get_max_paused_bytes(self) -> float:
        if self._space.paused_storage is not None:
            return self._space.paused_storage
        if self._space.repeatable or self._space.storage:
            return DEFAULT_PAUSED_BYTES
        free_bytes = shutil.disk_usage(self._sweep.path).free
        return min(DEFAULT_PAUSED_BYTES, MAX_FREE_DISK_FRACTION * free_bytes + sum(self._paused_sizes.values()))

    def _is_storage_full(self) -> bool:
        """Return whether another paused trial like the latest would cause an eviction."""
        size_bytes = self._latest_size_bytes
        return size_bytes > 0 and sum(self._paused_sizes.values()) + size_bytes > self._max_paused_bytes

    def _get_lowest_priority(self) -> float:
        priorities = self._get_priorities(self._recorder.forecaster)
        return float(priorities[list(self._paused_sizes)].min(initial=math.inf))

    def _enforce_storage_limit(self) -> None:
        """Evict the trials with the lowest priorities."""
        excess_bytes = sum(self._paused_sizes.values()) - self._max_paused_bytes
        while excess_bytes > 0:
            priorities = self._get_priorities(self._recorder.forecaster)
            number = min(sorted(self._paused_sizes), key=priorities.__getitem__)
            excess_bytes -= self._paused_sizes.pop(number)
            self._evict_trial(self._sweep.trials[number])

    def _evict_trial(self, trial: Trial) -> None:
        """Stop `trial`, which frees its checkpoints. It restarts if it is promoted."""
        self._recorder.end_trial(trial, "stopped", is_promotable=True)
        self._evicted_numbers.add(trial.number)


def _get_size(trial: Trial) -> int:
    """The checkpoint of its best epoch, if it has one, is assumed to be as large as its resume point."""
    size_bytes = trial.resume.size_bytes if trial.resume else 0
    return 2 * size_bytes if trial.checkpoint else size_bytes


def _is_restartable(trial: Trial) -> bool:
    return trial.state == "stopped" and trial.is_promotable and not trial.outdated_epochs
