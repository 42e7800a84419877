import pytest
import toy
from inline import run_inline
from running import wait_until

from searchlab import UserError, open_sweep
from searchlab.study.checkpoints import CheckpointManager, delete_orphans, set_finalist_count
from searchlab.study.driver_lock import acquire_driver_lock
from searchlab.study.events import EpochReported, ResumePointSaved, TrialEnded, TrialStarted
from searchlab.study.messages import StepResult
from searchlab.study.trial import Epoch, ResumePoint


def test_manager_deletes_only_registered_checkpoints_that_are_no_longer_referenced():
    sweep = run_inline(toy.make_space(trials=1, finalists=1))
    first_winner_keys = {sweep.best.checkpoint, sweep.best.resume.checkpoint}
    manager = CheckpointManager(sweep)

    def report_epoch(number, loss):
        epoch = Epoch(number, {"loss": loss}, 0, 0, f"best{number}")
        resume_point = ResumePoint(f"resume{number}", number)
        for key in (epoch.checkpoint, resume_point.checkpoint):
            sweep.storage.upload(key, {})
        manager.register_checkpoints(StepResult([epoch], resume_point))
        sweep.apply_event(EpochReported(trial_number=1, epoch=epoch))
        sweep.apply_event(ResumePointSaved(trial_number=1, resume_point=resume_point))

    sweep.storage.upload("unreported", {})  # a worker has written it, and its result is in transit
    sweep.apply_event(TrialStarted(trial_number=1, params={}, seed=0, started=0))
    report_epoch(1, loss=-1)
    report_epoch(2, loss=-2)
    manager.delete_unreferenced_checkpoints()
    wait_until(lambda: set(sweep.storage.list_keys()) == {*first_winner_keys, "best2", "resume2", "unreported"})

    sweep.apply_event(TrialEnded(trial_number=1, state="stopped", error=None, out_of_time=False, time=0))
    manager.delete_unreferenced_checkpoints()
    wait_until(lambda: not {*first_winner_keys, "resume2"} & set(sweep.storage.list_keys()))
    manager.close()
    assert set(sweep.storage.list_keys()) == {"best2", "unreported"}


def test_lower_finalist_count_is_recorded_in_the_journal():
    sweep = run_inline(toy.make_space())
    header = (sweep.path / "sweep.json").read_bytes()
    lowered = set_finalist_count(sweep, 1)
    assert [trial.number for trial in lowered.finalists] == [sweep.best.number]
    assert len(open_sweep().finalists) == 1
    assert (sweep.path / "sweep.json").read_bytes() == header
    assert len(lowered.study().trials) == 8
    delete_orphans(lowered)
    assert lowered.storage.list_keys() == toy.list_kept_keys([sweep.best])


def test_finalist_count_cannot_increase_or_change_while_the_sweep_runs():
    sweep = run_inline(toy.make_space(trials=1))
    with pytest.raises(ValueError, match="between 1 and 3, got 4"):
        set_finalist_count(sweep, 4)
    with acquire_driver_lock(sweep.path), pytest.raises(UserError, match="already running"):
        set_finalist_count(sweep, 1)
    assert open_sweep().finalist_count == 3
