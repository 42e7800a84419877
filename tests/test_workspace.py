import pytest

from searchlab import UserError
from searchlab.workspace import get_workspace_directory, normalize_job_directory

JOB_DIRECTORIES = "session/runtime_resources/working_dir_files"


def test_state_inside_a_ray_jobs_working_directory_is_rejected(tmp_path, monkeypatch):
    job_directory = tmp_path / JOB_DIRECTORIES / "_ray_pkg_1"
    job_directory.mkdir(parents=True)
    monkeypatch.chdir(job_directory)
    monkeypatch.setenv("SEARCHLAB_HOME", "workspace")
    with pytest.raises(UserError, match="which Ray deletes"):
        get_workspace_directory()


def test_two_jobs_share_a_directory_only_at_the_same_relative_path():
    first, second, other = (
        normalize_job_directory(f"/{path}")
        for path in (f"a/{JOB_DIRECTORIES}/1/x", f"b/{JOB_DIRECTORIES}/2/x", f"a/{JOB_DIRECTORIES}/1/y")
    )
    assert first == second != other
    assert normalize_job_directory("/project/x") == "/project/x"
