"""Nothing that a trial does reaches the next one."""

import multiprocessing
import os
import random
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from running import wait_until
from workers import create_config, get_loss, run_task, start_worker, write_trainable

from searchlab import check_space
from searchlab.execution.isolation.trial_worker import TrialWorker

MISBEHAVING = f"{Path(__file__).with_name('isolation_trainables.py')}:Misbehaving"
NOTICE = "each trial imports the trainable again, because its import "


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_score_never_depends_on_the_trials_before():
    faults = list(sys.modules[create_config(MISBEHAVING).source.load_class().__module__].FAULTS)
    with start_worker(MISBEHAVING) as worker:
        expected = get_loss(run_task(worker))
    rng = random.Random(0)
    sequences = [[[fault]] for fault in faults]
    sequences += [[rng.sample(faults, rng.randint(1, 5)) for _ in range(rng.randint(1, 4))] for _ in range(20)]
    with start_worker(MISBEHAVING, epochs=2) as worker:  # Each trial is left running, as if ASHA stopped it.
        for sequence in sequences:
            for trial_faults in sequence:
                run_task(worker, {"faults": trial_faults}, rungs=(1,))
            result = run_task(worker, rungs=(1,))
            assert (get_loss(result), result.output) == (expected, b"fingerprint\n"), sequence


def test_code_sees_no_arguments_on_the_driver_or_in_a_trial():
    parse = "argparse.ArgumentParser().parse_args()"
    reference = write_trainable(f"{parse}; return {{'loss': len(sys.argv)}}", module=f"import argparse; {parse}")
    check_space({"trainable": reference, "metric": "loss", "mode": "min", "epochs": 1})
    with start_worker(reference) as worker:
        assert get_loss(run_task(worker)) == 1


IMPORTS = {
    "arrow": (
        "from pyarrow import parquet, table; parquet.write_table(table({'a': [1]}), 't'); parquet.read_table('t')",
        None,
    ),
    "finalizer": ("import tempfile; TEMP = tempfile.TemporaryDirectory(); work = lambda: os.stat(TEMP.name)", None),
    "openmp": ("import torch; work = lambda: torch.ones(10**6).exp().sum(); work()", None),
    "thread": (
        "from multiprocessing.dummy import Process; Process(target=time.sleep, args=[600]).start()",
        "starts threads",
    ),
    "native-thread": (
        "import ctypes as c; L = c.CDLL(None); L.pthread_create(c.byref(c.c_long()), None, L.pause, None)",
        "starts threads",
    ),
    "process": ("import subprocess; CHILD = subprocess.Popen(['sleep', '600'])", "starts a process"),
    "shared-memory": ("import mmap; MEMORY = mmap.mmap(-1, 1)", "creates writable shared memory"),
    "writable-file": ("import sqlite3; DATABASE = sqlite3.connect('d'); DATABASE.execute('vacuum')", "leaves"),
}


@pytest.mark.parametrize(("module", "hazard"), IMPORTS.values(), ids=IMPORTS)
def test_import_is_shared_only_if_a_fork_is_safe(module, hazard):
    module = f"work = int\n{module}\nIMPORT_PID = os.getpid()"
    with start_worker(write_trainable("work(); return {'loss': IMPORT_PID}", module), thread_count=2) as worker:
        results = [run_task(worker), run_task(worker)]
    assert len(set(map(get_loss, results))) == (2 if hazard else 1)
    assert (f"{NOTICE}{hazard or ''}" in results[0].output.decode()) == bool(hazard)


def test_torch_is_seeded_when_a_method_imports_it():
    with start_worker(write_trainable("import torch; return {'loss': torch.initial_seed()}")) as worker:
        assert get_loss(run_task(worker)) == 7


def test_template_imports_what_optimizers_import_lazily():
    step = """
        is_imported = "torch._dynamo" in sys.modules
        torch.optim.SGD([torch.ones(1)])
        return {"loss": torch.rand(1), "is_imported": is_imported}
    """
    with start_worker(write_trainable(step, "import torch")) as worker:
        first, second = (run_task(worker).epochs[0].metrics for _ in range(2))
    assert second == first | {"is_imported": True}


def test_stopped_trial_runs_its_cleanup_and_flushes_its_files():
    module = """
        import atexit
        LOG = open("import.log", "a")
        LOG.write("import ")
        def loop():
            try:
                yield
            finally:
                LOG.write("finally ")
    """
    step = """
        global FILE
        FILE = open("trial.log", "a")
        FILE.write("trial ")
        atexit.register(LOG.write, "atexit ")
        self.loop = loop()
        next(self.loop)
        return {"loss": 0}
    """
    with start_worker(write_trainable(step, module), epochs=2) as worker:
        run_task(worker, rungs=(1,))
        run_task(worker, rungs=(1,))
    assert Path("import.log").read_text() == "import " + "finally atexit " * 2
    assert Path("trial.log").read_text() == "trial " * 2


@pytest.mark.parametrize("method", [*multiprocessing.get_all_start_methods(), "joblib", "command"])
def test_child_processes_run_the_stored_code(method):
    module = """
        import joblib, multiprocessing, subprocess
        SCALE = 1
        def get_scale():
            return SCALE * len(Path(__file__).name)
    """
    calls = {
        "joblib": "joblib.Parallel(2)([joblib.delayed(get_scale)()])[0]",
        "command": "int(subprocess.check_output([sys.executable, '-c', 'import train; print(train.get_scale())']))",
    }
    call = calls.get(method, f"multiprocessing.get_context({method!r}).Pool(1).apply(get_scale)")
    config = create_config(write_trainable(f"return {{'loss': {call}}}", module))
    Path("train.py").write_text(Path("train.py").read_text().replace("SCALE = 1", "SCALE = 2"))
    with closing(TrialWorker(config)) as worker:
        assert get_loss(run_task(worker)) == len("train.py")


def test_loader_workers_need_no_project_directory_and_end_with_the_trial(tmp_path):
    module = """
        from torch.utils.data import DataLoader
        def get_pid(batch):
            return os.getpid()
    """
    step = """
        self.loader = DataLoader([0], num_workers=1, persistent_workers=True, collate_fn=get_pid)
        return {"loss": next(iter(self.loader))}
    """
    (tmp_path / "project").mkdir()
    write_trainable(step, module)
    Path("train.py").rename("project/train.py")
    config = create_config("project/train.py:Net")
    Path("project/train.py").unlink()
    Path("project").rmdir()
    with closing(TrialWorker(config)) as worker:
        assert not is_running(get_loss(run_task(worker)))


@pytest.mark.parametrize("phase", ["module", "step"])
def test_process_tree_ends_when_the_worker_is_killed(phase, tmp_path):
    hang = """
        os.system(f"trap '' TERM; setsid sleep 600 & echo $! {os.getpid()} {os.getppid()} > temp; mv temp pids")
        time.sleep(600)
    """
    reference = write_trainable(**{"step": "pass"} | {phase: hang})
    code = f"from workers import *; run_task(TrialWorker(create_config({reference!r})))"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", code], env=environment) as worker:
        try:
            wait_until(Path("pids").exists)
        finally:
            worker.kill()
    wait_until(lambda: not any(map(is_running, Path("pids").read_text().split())), timeout_seconds=30)
    wait_until(lambda: not list(tmp_path.glob("searchlab-template-*")), timeout_seconds=30)
