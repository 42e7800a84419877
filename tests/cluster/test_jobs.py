"""Ray's Jobs API, on a cluster that `ray start` made and whose Python has searchlab's dependencies only."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import ray
from cluster.assertions import assert_complete
from cluster.services import INFRA

from searchlab import open_sweep

pytestmark = pytest.mark.cluster

SLOW_EPOCHS = "--set=params.sleep=0.06"  # Faster epochs are reported in batches.


def build_wheel(temp_directory, output_directory):
    """Build from a copy, because setuptools writes into the source tree."""
    for name in ("searchlab", "spaces", "trainables"):
        shutil.copytree(INFRA.parent / name, temp_directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(INFRA.parent / name, temp_directory)
    script = "import sys, setuptools.build_meta as backend; backend.build_wheel(sys.argv[1])"
    subprocess.run(
        [sys.executable, "-c", script, output_directory], cwd=temp_directory, check=True, capture_output=True
    )
    return next(output_directory.glob("*.whl"))


def create_environment_without_searchlab(directory):
    venv.create(directory, symlinks=True)
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": directory}))
    for path in Path(ray.__file__).parents[1].iterdir():
        if "searchlab" not in path.name:
            (site_packages / path.name).symlink_to(path)
    return directory / "bin/python"


def test_a_job_runs_is_stopped_and_resumes_from_another_directory(cluster, tmp_path):
    def run_job_command(*arguments):
        job_environment = environment | {"RAY_ADDRESS": "http://127.0.0.1:8265"}
        return cluster.head.run_process(*ray_command, "job", *arguments, env=job_environment, cwd=project)

    def submit_sweep(*options):
        packages = [f"${{RAY_RUNTIME_ENV_CREATE_WORKING_DIR}}/{wheel.name}"]
        runtime_env = {"pip": {"packages": packages, "pip_install_options": ["--no-index", "--no-deps"]}}
        options += ("--working-dir=.", f"--runtime-env-json={json.dumps(runtime_env)}")
        return run_job_command("submit", *options, "--", "searchlab", "sweep", "walk.yaml", SLOW_EPOCHS)

    project = shutil.copytree(cluster.head.directory / "project", tmp_path / "project")
    wheel = build_wheel(tmp_path / "source", project)
    python = create_environment_without_searchlab(tmp_path / "venv")
    assert "No module named 'searchlab'" in cluster.head.run_process(python, "-c", "import searchlab", code=1).stderr
    ray_command = [python, "-m", "ray.scripts.scripts"]
    head, environment = cluster.start_plain_ray(command=ray_command, env={"PATH": f"{python.parent}:/usr/bin:/bin"})

    cluster.block_trials()
    submit_sweep("--submission-id=first", "--no-wait")
    head.wait_until(lambda: any(epoch == 4 for _, _, epoch, _ in cluster.read_events()))
    assert "was stopped" in run_job_command("stop", "first").stdout
    path = cluster.head.directory / "home/.searchlab/sweeps/walk"
    assert (open_sweep(path).state, open_sweep(path).trials[0].epochs) == ("interrupted", 3)

    cluster.unblock_trials()
    (project / "notes.txt").write_text("Any new file changes the working directory's path.")
    assert "Sweep walk: finished" in submit_sweep().stdout
    sweep = open_sweep(path)
    assert_complete(sweep, 4)
    assert len({location.directory for location in sweep.locations}) == 2
    assert [child.name for child in path.parent.iterdir()] == ["walk"]
