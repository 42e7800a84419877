"""The state of a sweep, built from its header and events, and the ranking of its trials."""

import heapq
import math
import operator
from collections.abc import Iterable
from typing import Any

from searchlab.errors import UserError
from searchlab.study import events
from searchlab.study.header import SweepHeader
from searchlab.study.trial import Epoch, Trial
from searchlab.trainable.values import is_among


class SweepState:
    def __init__(self, header: SweepHeader) -> None:
        self.id = header.id
        self.created = header.created
        self.version = header.searchlab_version
        self.space = header.space
        self.source = header.source
        self.data = header.data
        self.planned_trials = header.planned_trials
        self.offline = header.offline
        self.locations = header.locations
        self.earlier_settings = header.earlier_settings
        self.extension_count = 0
        """How many of `earlier_settings` the trials have been updated for."""
        self.first_widened_number = 0
        """Of the first trial since a searched parameter last got new values."""
        self.finalist_count = header.space.finalists
        self._extra_finalist_numbers: list[int] = []
        self.trials: list[Trial] = []
        self.enqueued_params: list[dict[str, Any]] = []
        """The enqueued configurations that have not started."""
        self.applied_request_ids: set[str] = set()
        self.round_numbers: list[int] = []
        """Of the trials in a repeatable sweep's current round."""
        self.control_count = 0
        self.inputs: dict[str, str] = {}
        """The digests of the files that the trainable read, by path."""
        self.finished = False
        self.problem: str | None = None
        """The error that interrupted the latest run."""
        self.elapsed = 0.0
        """Wall time in seconds, summed over all runs."""
        self.longest_epoch_seconds = 0.0
        self.resources: dict[str, float] = {}
        """The CPUs and GPUs per trial in the latest run."""
        self._signs = header.space.signs

    def apply_event(self, event: events.Event) -> None:
        match event:
            case events.EpochReported():
                self._append_epoch(self.trials[event.trial_number], event.epoch)
            case events.TrialStarted():
                self._start_trial(event)
            case events.EpochsRead():
                self.trials[event.trial_number].has_read_epochs = True
            case events.TrialReopened():
                self._reopen_trial(self.trials[event.trial_number], event)
            case events.SpaceExtended():
                self._extend_space(event)
            case events.ParamsEnqueued():
                self.enqueued_params.append(event.params)
            case events.RoundStarted():
                self.round_numbers = event.numbers
            case events.ControlSelected():
                self.trials[event.trial_number].is_control = True
                self.control_count += 1
            case events.PauseChanged():
                self.trials[event.trial_number].is_paused = event.is_paused
            case events.TrialEnded():
                self._end_trial(self.trials[event.trial_number], event)
            case events.ResumePointSaved():
                self.trials[event.trial_number].resume = event.resume_point
            case events.TrialAssessed():
                self.trials[event.trial_number].assessed = event.result
            case events.FilesKept():
                self.trials[event.trial_number].kept = event.files
            case events.MetricsAdded():
                self.trials[event.trial_number].history[event.epoch_number - 1].metrics.update(event.metrics)
            case events.RequestApplied():
                self.applied_request_ids.add(event.request_id)
            case events.InputsChanged():
                self._update_inputs(event.digests)
            case events.ResourcesAssigned():
                self.resources = event.resources
            case events.FinalistCountChanged():
                self.finalist_count = event.count
                self._extra_finalist_numbers = event.extra_numbers
            case events.RunStateChanged():
                self.finished = event.finished
                self.problem = event.problem
                self.elapsed = event.elapsed

    def _start_trial(self, event: events.TrialStarted) -> None:
        trial = Trial(event.trial_number, event.params, event.seed, event.started)
        trial.has_read_epochs = event.has_read_epochs
        if self.earlier_settings:
            trial.is_repeat = is_among(
                trial.params, [other.params for other in self.trials if other.seed == trial.seed]
            )
        self.trials.append(trial)
        if event.params in self.enqueued_params[:1]:
            del self.enqueued_params[0]

    def _reopen_trial(self, trial: Trial, event: events.TrialReopened) -> None:
        trial.state = "running"
        trial.is_reopened = True
        trial.ended = None
        trial.error = None
        trial.out_of_time = False
        trial.assessed = None
        if not event.keeps_resume:
            trial.resume = None

    def _extend_space(self, event: events.SpaceExtended) -> None:
        self.extension_count += 1
        if event.is_widened:
            self.first_widened_number = len(self.trials)
        for number, epochs in event.outdated_epochs.items():
            self.trials[number].outdated_epochs = epochs
            self.trials[number].resume = None
        for number in event.numbers_without_checkpoint:
            self.trials[number].lacks_checkpoint = True

    def _update_inputs(self, digests: dict[str, str | None]) -> None:
        for path, digest in digests.items():
            if digest:
                self.inputs[path] = digest
            else:
                self.inputs.pop(path, None)

    def _append_epoch(self, trial: Trial, epoch: Epoch) -> None:
        trial.history.append(epoch)
        self.elapsed = epoch.elapsed
        self.longest_epoch_seconds = max(self.longest_epoch_seconds, epoch.seconds)
        values = tuple(epoch.metrics.get(name, math.nan) for name in self.space.metric)
        if values[0] * self._signs[0] > self.get_score(trial) and all(map(math.isfinite, values)):
            trial.best = epoch
            trial.values = values
            trial.lacks_checkpoint = False

    def _end_trial(self, trial: Trial, event: events.TrialEnded) -> None:
        trial.state = event.state
        trial.error = event.error
        trial.ended = event.time
        trial.out_of_time = event.out_of_time
        trial.resume = trial.resume if event.keeps_resume else None
        trial.is_paused = False
        trial.is_promotable = event.is_promotable
        if event.state == "failed" or (event.state == "diverged" and not event.keeps_best):
            trial.best = None
            trial.values = ()

    @property
    def labels(self) -> list[str]:
        """The warnings that must be displayed with this sweep's results."""
        conditions = {"synthetic data": self.data and self.data.synthetic, "offline": self.offline}
        return [label for label, applies in conditions.items() if applies]

    @property
    def time_budget_warning(self) -> str | None:
        """A message that lists the trials that the time budget stopped, if there are any."""
        numbers = [str(trial.number) for trial in self.trials if trial.out_of_time]
        if not numbers:
            return None
        noun = "trials" if len(numbers) > 1 else "trial"
        warning = (
            f"The time budget cut short {noun} {', '.join(numbers)}, whose parameters may score better than shown. "
            "A larger budget only starts new trials."
        )
        if numbers[0] == "0":
            warning += " Trial 0 is the baseline, which `searchlab confirm` trains in full."
        return warning

    @property
    def checkpoint_warning(self) -> str | None:
        """A message if a finalist's kept weights are not those of the epoch whose score is shown."""
        mismatches = " ".join(filter(None, (trial.describe_checkpoint_mismatch() for trial in self.finalists)))
        return f"{mismatches} To keep the best epoch's weights, save them at every epoch." if mismatches else None

    @property
    def max_epochs(self) -> int:
        return self.space.epochs or max([1, *(trial.epochs for trial in self.trials)])

    def get_context_epochs(self, trial: Trial) -> int | None:
        """Return the `context.epochs` that gives the results of `trial`."""
        return trial.outdated_epochs or self.space.epochs

    def get_epochs_key(self, epochs: int | None) -> list[str]:
        """Return what `epochs` adds to the key of a stored result: nothing, if the sweep began with that value."""
        initial_epochs = self.earlier_settings[0].epochs if self.earlier_settings else self.space.epochs
        return [] if epochs == initial_epochs else [f"epochs={epochs}"]

    @property
    def has_reached_target(self) -> bool:
        target = self.space.target
        return target is not None and any(self.get_score(trial) >= target * self._signs[0] for trial in self.trials)

    @property
    def has_results(self) -> bool:
        """Whether a trial has succeeded, or is running and has more epochs than every failed trial."""
        failed_epochs = max((trial.epochs for trial in self.trials if trial.state == "failed"), default=0)
        return any(
            trial.succeeded or trial.is_reopened or (trial.values and trial.epochs > failed_epochs)
            for trial in self.trials
        )

    def get_trial(self, number: int) -> Trial:
        """Raise UserError if there is no trial `number`."""
        if number not in range(len(self.trials)):
            known = f"Its trials are 0 to {len(self.trials) - 1}." if self.trials else "No trial has started."
            raise UserError(f"The sweep has no trial {number}. {known}")
        return self.trials[number]

    def get_score(self, trial: Trial) -> float:
        """Return the trial's first objective, signed so that higher is better."""
        return trial.values[0] * self._signs[0] if trial.values else -math.inf

    def _get_scores(self, trial: Trial) -> tuple[float, ...]:
        return tuple(map(operator.mul, trial.values, self._signs))

    def rank_trials(self, trials: Iterable[Trial] | None = None, count: int | None = None) -> list[Trial]:
        """Return the best `count` trials, best first. Later objectives break ties, and then the order of `trials`."""
        trials = self.trials if trials is None else list(trials)
        key = self._get_scores if len(self._signs) > 1 else self.get_score
        return heapq.nlargest(count or len(trials), trials, key=key)

    @property
    def best(self) -> Trial | None:
        """The trial with the best value, which may still be running."""
        ranked = self.rank_trials((trial for trial in self.trials if trial.values), 1)
        return ranked[0] if ranked else None

    @property
    def pareto(self) -> list[Trial]:
        """The successful trials that no other dominates, best first."""
        succeeded = [trial for trial in self.trials if trial.succeeded]
        front: set[tuple[float, ...]] = set()
        for scores in sorted(set(map(self._get_scores, succeeded)), reverse=True):
            if not any(all(map(operator.ge, other, scores)) for other in front):
                front.add(scores)
        return self.rank_trials(trial for trial in succeeded if self._get_scores(trial) in front)

    @property
    def finalists(self) -> list[Trial]:
        """The successful trials whose checkpoints are kept, best first."""
        candidates = (trial for trial in self.trials if trial.succeeded and not trial.lacks_checkpoint)
        finalists = self.rank_trials(candidates, self.finalist_count)
        if len(self._signs) > 1:
            finalists += [trial for trial in self.pareto if trial not in finalists]
        extra_trials = self.rank_trials(self.trials[number] for number in self._extra_finalist_numbers)
        return finalists + [trial for trial in extra_trials if trial not in finalists]
