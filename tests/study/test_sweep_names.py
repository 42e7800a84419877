"""Projects whose space files have one name get separate sweeps."""

import json
import shutil

import pytest
import toy
from inline import use_inline_executor

from searchlab import UserError, run_sweep


@pytest.fixture(autouse=True)
def run_without_ray(monkeypatch):
    use_inline_executor(monkeypatch)


def write_project(directory, comment=""):
    directory.mkdir(parents=True, exist_ok=True)
    shutil.copy(toy.__file__, directory / "net.py")
    with (directory / "net.py").open("a") as file:
        file.write(f"NOTE = {comment!r}\n")
    (directory / "space.yaml").write_text(json.dumps(toy.make_space(trainable="net.py:Toy", trials=1, epochs=1)))
    return directory / "space.yaml"


def test_each_project_keeps_its_own_sweep(tmp_path):
    spaces = [write_project(tmp_path / name) for name in ("a", "b", "nested/b")]
    sweeps = [run_sweep(space) for space in spaces]
    assert [sweep.name[:8] for sweep in sweeps] == ["space", "b-space", "b-space-"]
    assert [run_sweep(space).id for space in spaces] == [sweep.id for sweep in sweeps]
    with pytest.raises(UserError, match="Sweep b-space exists, and cannot be resumed"):
        run_sweep(write_project(tmp_path / "b", "edited"))
    shutil.rmtree(sweeps[0].path)
    assert run_sweep(spaces[2]).id == sweeps[2].id


@pytest.mark.parametrize("is_recorded", [True, False])
def test_moved_project_resumes_and_other_code_does_not(tmp_path, is_recorded):
    sweep = run_sweep(write_project(tmp_path / "a"))
    if not is_recorded:
        header = json.loads((sweep.path / "sweep.json").read_text())
        del header["space_directory"]
        (sweep.path / "sweep.json").write_text(json.dumps(header))
    (tmp_path / "a").rename(tmp_path / "moved")
    assert run_sweep(tmp_path / "moved" / "space.yaml").id == sweep.id
    assert run_sweep(write_project(tmp_path / "b", "other code")).name == "b-space"
