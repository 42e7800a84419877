"""`searchlab resume` and `resume_sweep`: continuing a sweep from the space and code that it stored."""

import os
import shutil
from pathlib import Path

import inline
import pytest
import toy

from searchlab import UserError, confirm, open_sweep, resume_sweep
from searchlab.demo import open_dataset
from searchlab.execution.driver import create_worker_config
from searchlab.provenance import source
from searchlab.store import Store

READER = """
from pathlib import Path
from base import Toy

class Reader(Toy):
    def step(self):
        offset = float(Path("relative.txt").read_text()) + float(Path(__file__).with_name("beside.txt").read_text())
        return super().step() | {"offset": offset}
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working directory. It holds a space file, a trainable in two files and the two files that it reads."""
    directory = tmp_path / "project"
    (directory / "code").mkdir(parents=True)
    files = {
        "code/base.py": Path(toy.__file__).read_text(),
        "code/reader.py": READER,
        "code/beside.txt": "1",
        "relative.txt": "2",
    }
    for name, text in files.items():
        (directory / name).write_text(text)
        os.utime(directory / name, (0, 0))
    params = {"x": {"low": -3, "high": 3}}
    toy.write_space(directory, trainable="code/reader.py:Reader", trials=3, asha=False, params=params)
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture
def inline_executor(monkeypatch):
    inline.use_inline_executor(monkeypatch)


def get_offsets(sweep):
    return {epoch.metrics["offset"] for trial in sweep.trials for epoch in trial.history}


def assert_rejected(sweep, expected, **options):
    """Also assert that the sweep's files are unchanged."""
    files = [sweep.path / "journal.log", sweep.path / "sweep.json"]
    contents = [file.read_bytes() for file in files]
    with pytest.raises(UserError, match=expected):
        resume_sweep(sweep, **options)
    assert [file.read_bytes() for file in files] == contents


def test_the_hinted_command_resumes_from_another_directory_after_the_code_has_changed(cli, database, project, tmp_path):
    options = ["--set=params.fault=interrupt-once", f"--set=params.log_directory={tmp_path}", "--address=local"]
    stderr = cli("sweep", "toy.yaml", *options, code=130, program=inline.INLINE_PROGRAM).stderr
    assert "To resume: searchlab resume toy --address local\n" in stderr
    before = open_sweep()
    (project / "toy.yaml").unlink()
    (project / "code/base.py").unlink()
    (project / "code/reader.py").write_text("raise RuntimeError('the edited code ran')")
    (tmp_path / "relative.txt").write_text("100")

    environment = os.environ | {"SEARCHLAB_HOME": "home"}  # Relative to tmp_path.
    status = cli("resume", "toy", "--address", "local", "--trials", 4, "--json", cwd=tmp_path, env=environment)

    assert status == cli("status", "--json")
    assert [trial["state"] for trial in status["trials"]] == ["completed"] * 4
    sweep = open_sweep()
    assert (sweep.id, get_offsets(sweep)) == (before.id, {3})
    assert sweep.trials[0].history[: before.trials[0].epochs] == before.trials[0].history
    assert not (project / "home").exists()


def test_invalid_input_exits_2(cli, project):
    assert "searchlab sweep" in cli("resume", code=2).stderr
    inline.run_inline("toy.yaml", "toy", crash_after=2)
    assert "'toy'" in cli("resume", "tyo", code=2).stderr
    assert "is now 3" in cli("resume", "--set", "epochs=3", code=2).stderr
    assert "trials" in cli("resume", "--trials", 0, code=2).stderr
    (project / "relative.txt").write_text("5")
    assert "relative.txt" in cli("resume", code=2).stderr


def test_the_default_is_the_latest_sweep_and_overrides_persist(inline_executor, project, tmp_path, monkeypatch):
    inline.run_inline("toy.yaml", "earlier", crash_after=2)
    inline.run_inline("toy.yaml", "latest", crash_after=2)
    monkeypatch.chdir(tmp_path)
    sweep = resume_sweep(overrides={"trials": 5, "resources.cpu": 0.5, "trial_timeout": "1h"})
    assert (sweep.name, sweep.state, len(sweep.trials), sweep.resources["cpu"]) == ("latest", "finished", 5, 0.5)
    assert resume_sweep().space == sweep.space
    assert open_sweep("earlier").state == "interrupted"
    assert Path.cwd() == tmp_path


def test_every_kind_of_space_key_survives(inline_executor):
    params = {
        "x": {"low": -3, "high": 3, "step": 0.5},
        "kind": {"choices": ["a", "b"]},
        "n": {"low": 1, "high": 8, "log": True, "when": {"kind": "b"}},
        "widths": [2, 3],
        "lambda": 2,
    }
    space = toy.make_space(trainable=f"{toy.__file__}:Assessing", params=params, start=[{"x": 1}], time="1h", seeds=2)
    space |= {"constraints": "x > -2", "assess": {"factor": 3}, "asha": {"grace": 2}, "finalists": 1}
    before = inline.run_inline(space, crash_after=3)
    sweep = resume_sweep()
    assert (sweep.id, sweep.space, sweep.state) == (before.id, before.space, "finished")


def test_it_resumes_after_the_project_directory_is_deleted(inline_executor, project, tmp_path, monkeypatch, caplog):
    inline.run_inline("toy.yaml", overrides={"trainable": "code/base.py:Toy"}, crash_after=2)
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(project)

    def create_cluster_config(*arguments, is_local):
        return create_worker_config(*arguments, is_local=False)

    monkeypatch.setattr("searchlab.execution.driver.create_worker_config", create_cluster_config)
    assert [trial.state for trial in resume_sweep().trials] == ["completed"] * 3
    assert str(project) in caplog.text


@pytest.mark.parametrize("name", ["relative.txt", "code/beside.txt"])
def test_a_changed_or_missing_input_file_is_rejected(project, name):
    sweep = inline.run_inline("toy.yaml", crash_after=2)
    (project / name).write_text("7")
    assert_rejected(sweep, f"{name}.* changed")
    (project / name).unlink()
    assert_rejected(sweep, name)


def test_a_moved_project_resumes_once_it_has_run_in_its_new_directory(inline_executor, project, tmp_path, monkeypatch):
    sweep = inline.run_inline("toy.yaml", crash_after=2)
    monkeypatch.chdir(shutil.move(project, tmp_path / "moved"))
    assert_rejected(sweep, r"(?s)beside\.txt.* is missing.*`searchlab sweep` in its new directory")
    inline.run_inline("toy.yaml", crash_after=1)
    assert get_offsets(resume_sweep()) == {3}


@pytest.mark.parametrize("crash_after", [0, 2], ids=["no results", "results"])
def test_a_changed_dataset_is_rejected(inline_executor, crash_after):
    demo = open_dataset("demo-features")
    videos = [*demo.videos("train")[:2], demo.videos("val")[0]]
    Store().publish_dataset("clips", demo.description, videos)
    sweep = inline.run_inline(toy.make_space(data="clips"), crash_after=crash_after)
    Store().remove("clips")
    Store().publish_dataset("clips", demo.description, videos[1:])
    assert_rejected(sweep, "clips")


def test_a_changed_built_in_version_is_rejected(monkeypatch):
    sweep = inline.run_inline("sahc", crash_after=0)
    built_in = source.BUILT_INS["sahc"]
    monkeypatch.setitem(source.BUILT_INS, "sahc", built_in._replace(version=built_in.version + 1))
    assert_rejected(sweep, f"version.* {built_in.version + 1}")


def test_a_changed_installed_trainable_is_rejected(tmp_path, monkeypatch):
    module = Path(shutil.copy(toy.__file__, tmp_path / "installed_for_resume.py"))
    monkeypatch.syspath_prepend(tmp_path)
    sweep = inline.run_inline(toy.make_space(trainable="installed_for_resume:Toy"), crash_after=2)
    module.write_text(module.read_text() + "\nCHANGED = True\n")
    assert_rejected(sweep, r"installed_for_resume\.py")


@pytest.mark.parametrize("key", ["trainable", "data", "storage"])
def test_an_override_that_changes_what_is_measured_is_rejected(key):
    assert_rejected(inline.run_inline(toy.make_space(), crash_after=0), f"{key} cannot be set", overrides={key: 1})


@pytest.mark.parametrize("key", ["params.x", "epochs"])
def test_an_override_that_narrows_the_space_is_rejected(key):
    assert_rejected(inline.run_inline(toy.make_space(), crash_after=4), f"{key} was .* is now 1", overrides={key: 1})


def test_a_sweep_with_a_failed_trial_and_a_paused_one_resumes(inline_executor, tmp_path):
    """Trial 0 fails in its third epoch, and trial 1 is paused before that epoch."""
    params = {"x": {"low": -3, "high": 3}, "fault": "raise-once", "log_directory": str(tmp_path)}
    sweep = inline.run_inline(toy.make_space(params=params, asha=False, trials=2), crash_after=5)
    assert [(trial.state, trial.epochs) for trial in sweep.trials] == [("failed", 2), ("running", 2)]
    resumed = resume_sweep()
    assert (resumed.id, resumed.state) == (sweep.id, "finished")
    assert [trial.history[:2] for trial in resumed.trials] == [trial.history for trial in sweep.trials]


def test_a_confirmation_is_left_to_confirm(inline_executor):
    sweep = inline.run_inline(toy.make_space(trials=2))
    confirm(sweep, seeds=3)
    (header,) = sweep.path.glob("confirm/*/sweep.json")
    assert_rejected(open_sweep(header.parent), "searchlab confirm")
