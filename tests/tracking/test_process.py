"""The mirror's process, as the driver uses it."""

import contextlib

import psutil
from filelock import FileLock
from inline import run_inline
from running import wait_until
from tracking.reporting import make_space

from searchlab.tracking.process import LOCK_FILE, MirrorProcess


def find_mirror_process(sweep):
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.NoSuchProcess):  # It has been killed.
            if str(sweep.path) in child.cmdline():
                return child
    return None


def test_a_killed_mirror_is_restarted_and_reports_progress(client, caplog):
    sweep = run_inline(make_space(*range(8)))
    counts = []
    lock = FileLock(sweep.path / LOCK_FILE)
    lock.acquire()  # stands for an MLflow that does not respond
    mirror = MirrorProcess(sweep.path)
    first = find_mirror_process(sweep)
    first.kill()
    wait_until(lambda: mirror.restart_if_dead() or find_mirror_process(sweep) not in (None, first))

    def record_progress(trial_count):
        counts.append(trial_count)
        if len(counts) == 2:
            find_mirror_process(sweep).kill()
            lock.release()

    mirror.finish(record_progress)

    assert counts[:2] == [0, 0]
    assert counts == sorted(counts)
    assert counts[-1] == 8
    assert caplog.messages == ["The MLflow mirror exited with code -9, and was restarted."]
    assert [client.get_run(run_id).info.status for run_id in sweep.read_run_ids().values()] == ["FINISHED"] * 9


def test_an_interrupted_sweep_does_not_wait_for_a_stalled_mirror(caplog):
    sweep = run_inline(make_space(0, 1), crash_after=1)

    with FileLock(sweep.path / LOCK_FILE):
        MirrorProcess(sweep.path).finish()

    assert "MLflow is behind sweep sweep (it does not respond)" in caplog.text
