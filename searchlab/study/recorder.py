"""The driver's write access to a sweep: it updates the Sweep and the Optuna study, and batches the journal lines."""

import math
import time
from dataclasses import replace
from operator import attrgetter

from optuna.trial import TrialState as OptunaState

from searchlab.provenance.input_files import select_input_updates
from searchlab.space.search_space import SearchSpace
from searchlab.study import events
from searchlab.study.curves import LearningCurves
from searchlab.study.extension import apply_extensions
from searchlab.study.forecast import Forecaster
from searchlab.study.journal import JOURNAL_FILE, JournalWriter, Log, read_logs
from searchlab.study.optuna_distributions import convert_params, rewrite_logs, to_internal_repr
from searchlab.study.optuna_internals import reopen_stored_trial
from searchlab.study.optuna_storage import create_storage, open_study
from searchlab.study.rungs import compute_rungs, find_rung
from searchlab.study.samplers import create_sampler
from searchlab.study.suggestions import Suggester
from searchlab.study.sweep import Sweep
from searchlab.study.transform import SearchSpaceTransform
from searchlab.study.trial import Epoch, Trial, TrialState
from searchlab.study.warm_start import read_warm_start, select_first_params

MAX_COST_EXPONENT = 1.0


class StudyRecorder:
    """The journal has a single study, so a trial's number is also its id in the storage."""

    def __init__(self, sweep: Sweep, search_space: SearchSpace) -> None:
        space = sweep.space
        self.sweep = sweep
        self._start_time = time.monotonic() - sweep.elapsed
        self._uncommitted_logs: list[Log] = []
        logs, offset = read_logs(sweep.path / JOURNAL_FILE)
        self._writer = JournalWriter(sweep.path / JOURNAL_FILE, offset)
        logs = rewrite_logs(logs, space, sweep.trials, for_sampler=True)
        self._storage = create_storage(logs, self._uncommitted_logs)

        self.baseline_trial_count = 0 if search_space.build_initial_params({}) is None else space.seeds
        """The number of initial trials that use the trainable's defaults."""

        self._search_space = search_space
        warm_start = read_warm_start(sweep.path)
        mapped_trials = warm_start.map_trials(search_space) if warm_start else []
        self._earlier_trials = [(convert_params(space.searched, params), score) for params, score in mapped_trials]
        self._warm_params = select_first_params(search_space, [params for params, _ in mapped_trials])
        self.rebuild_models()
        if sweep.extension_count < len(sweep.earlier_settings):
            apply_extensions(self, search_space)
            self.rebuild_models()

    def _compute_seed(self) -> int:
        """`space.seed` alone would repeat samples on resume."""
        return (self.sweep.space.seed + 7919 * len(self.sweep.trials)) % 2**32

    def rebuild_models(self) -> None:
        """Create the forecaster and the sampler from the sweep's state alone, as a resumed sweep does."""
        sweep = self.sweep
        space = sweep.space
        self.suggester = Suggester(
            self._search_space, sweep.trials, self._compute_seed(), sweep.enqueued_params, self._warm_params
        )
        visible_trials = list(filter(self._is_visible, sweep.trials))
        # Without `space.epochs`, the first trial that completed sets the rungs. Until then, no trial is stopped.
        completed_trials = [trial for trial in visible_trials if trial.state == "completed"]
        first_trial = min(completed_trials, key=attrgetter("number" if space.repeatable else "ended"), default=None)
        self._epochs = space.epochs or (first_trial.epochs if first_trial else None)
        self.rungs: tuple[int, ...] = ()
        if space.asha and self._epochs:
            self.rungs = compute_rungs(self._epochs, space.asha.grace, space.asha.reduction)
        signs = dict(zip(space.metric, space.signs, strict=True))
        curves = LearningCurves(
            SearchSpaceTransform(self.suggester.distributions), signs, self.rungs, self._epochs or 1
        )
        for trial in sweep.trials:
            curves.add_trial(self._storage.get_trial(trial.number).params)
        for trial in visible_trials:
            curves.update_trial(trial)
        self.forecaster = Forecaster(curves)
        sampler = create_sampler(
            "random" if space.sampler == "grid" else space.sampler,
            self.forecaster,
            seed=self._compute_seed(),
            trials=space.trial_budget,
            get_cost_exponent=self.get_cost_exponent,
            earlier_trials=self._earlier_trials,
        )
        self._study = open_study(self._storage, space.signs, sampler)

    def _is_visible(self, trial: Trial) -> bool:
        """The results of a round are hidden until its end, because their order depends on timing."""
        return not (self.sweep.space.repeatable and trial.number in self.sweep.round_numbers)

    def _update_curve(self, trial: Trial) -> None:
        if self._is_visible(trial):
            self.forecaster.curves.update_trial(trial)

    def get_forecaster(self, trial: Trial) -> Forecaster:
        """Return a forecaster that has the curve of `trial` itself, even during a round."""
        if self._is_visible(trial):
            return self.forecaster
        curves = self.forecaster.curves.copy_curves()
        curves.update_trial(trial)
        return Forecaster(curves)

    def get_cost_exponent(self) -> float:
        """Return the weight of an epoch's duration. It falls as `time` runs out, so that a slow winner is found."""
        time_budget = self.sweep.space.time
        return MAX_COST_EXPONENT * max(0, 1 - self.elapsed / time_budget) if time_budget else 0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start_time

    def record_event(self, event: events.Event) -> None:
        """Apply `event` to the sweep now, and add it to the batch that `commit` writes."""
        self.sweep.apply_event(event)
        self._uncommitted_logs.append(event.to_log())

    def start_trial(self) -> Trial:
        space = self.sweep.space
        searched = space.searched
        number = self._study.ask().number
        params = self.suggester.suggest_params(self._study, lambda: self._storage.get_trial(number))
        for name, distribution in self.suggester.distributions.items():
            if name in params:
                self._storage.set_trial_param(
                    number, name, to_internal_repr(searched[name], params[name]), distribution
                )
        self.forecaster.curves.add_trial(self._storage.get_trial(number).params)
        seed = space.seed + number % space.seeds
        self.record_event(
            events.TrialStarted(
                trial_number=number, params=params, seed=seed, started=time.time(), has_read_epochs=False
            )
        )
        return self.sweep.trials[number]

    def record_epoch(self, trial: Trial, epoch: Epoch) -> bool:
        """Return whether the trial is at a rung."""
        name, *other_names = self.sweep.space.metric
        previous_number = next((other.number for other in reversed(trial.history) if name in other.metrics), 0)
        self.record_event(events.EpochReported(trial_number=trial.number, epoch=replace(epoch, elapsed=self.elapsed)))
        if name not in epoch.metrics:
            return False
        if not other_names:
            value = epoch.metrics[name]
            value = value if math.isfinite(value) else math.nan
            self._storage.set_trial_intermediate_value(trial.number, epoch.number, value)
        if not find_rung(self.rungs, epoch.number, previous_number):
            return False
        self._update_curve(trial)
        return True

    def end_trial(
        self,
        trial: Trial,
        state: TrialState,
        error: str | None = None,
        out_of_time: bool = False,
        is_promotable: bool = False,
    ) -> None:
        if state == "failed" and trial.is_reopened:
            state = "stopped"
        is_saved = trial.resume is not None and trial.resume.epoch == trial.epochs
        event = events.TrialEnded(
            trial_number=trial.number,
            state=state,
            error=error,
            out_of_time=out_of_time,
            time=time.time(),
            keeps_best=state == "diverged",
            keeps_resume=is_saved and state in ("completed", "stopped"),
            is_promotable=is_promotable,
        )
        self.record_event(event)
        if not is_promotable:  # Its curve has not changed since its rung.
            self._update_curve(trial)
        if state == "failed":
            self._study.tell(trial.number, state=OptunaState.FAIL)
        elif state == "stopped" or not trial.values:
            self._study.tell(trial.number, state=OptunaState.PRUNED)
        else:  # Further epochs would not change its value.
            self._study.tell(trial.number, trial.values)
        if state == "completed" and not self._epochs and self._is_visible(trial):
            self.rebuild_models()

    def reopen_trial(self, trial: Trial) -> None:
        """Make a stopped or completed trial `running` again. It must not have `outdated_epochs`."""
        keeps_resume = trial in self.sweep.finalists
        self.record_event(events.TrialReopened(trial_number=trial.number, keeps_resume=keeps_resume))
        reopen_stored_trial(self._storage, trial.number)
        self._update_curve(trial)

    def record_inputs(self, inputs: dict[str, str | None]) -> None:
        updates = select_input_updates(self.sweep.inputs, inputs)
        if updates:
            self.record_event(events.InputsChanged(digests=updates))

    def record_resources(self, resources: dict[str, float]) -> None:
        self.record_event(events.ResourcesAssigned(resources=resources))

    def record_run_state(self, *, finished: bool, problem: str | None = None) -> None:
        self.record_event(events.RunStateChanged(finished=finished, problem=problem, elapsed=self.elapsed))

    def commit(self) -> None:
        """Write the lines since the previous commit as one atomic batch."""
        try:
            self._writer.write_batch(self._uncommitted_logs)
        finally:
            self._uncommitted_logs.clear()

    def sync_journal(self) -> None:
        """Flush the committed batches to disk, so that they survive a power failure."""
        self._writer.sync_file()

    def close(self) -> None:
        self._writer.close()
