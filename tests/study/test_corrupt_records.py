"""A corrupt journal or header gives a clear error, changes no file, and does not affect other sweeps."""

import re
import shutil
import subprocess

import pytest
import toy
from inline import run_inline

from searchlab import UserError, open_sweep
from searchlab.filesystem import compute_checksums
from searchlab.study.journal import COMMIT_SUFFIX
from searchlab.study.sweep_directory import list_sweeps

SPACE = toy.make_space(trials=3, asha=False)


def zero_block(content):
    return content[:4096] + bytes(512) + content[4608:]


def remove_checksums(content):
    """Return the journal as format 1 wrote it."""
    return re.sub(rb', "batch_crc32": \d+', b"", content)


def remove_batch(content):
    batches = content.split(COMMIT_SUFFIX)
    return COMMIT_SUFFIX.join(batches[:3] + batches[4:])


@pytest.mark.parametrize(
    ("name", "corrupt", "expected"),
    [
        ("journal.log", zero_block, "is corrupt after byte"),
        ("journal.log", lambda content: zero_block(remove_checksums(content)), "is corrupt after byte"),
        ("journal.log", lambda content: content.replace(b'"loss": 1.5', b'"loss": 0.0', 1), "is corrupt after byte"),
        ("journal.log", remove_batch, "is corrupt after byte"),
        ("journal.log", None, "is missing"),
        ("sweep.json", lambda content: content[:100], "is corrupt"),
        ("sweep.json", lambda content: content.replace(b'"created"', b'"createe"'), r"is corrupt \(created"),
        ("sweep.json", lambda content: b"[]", "is corrupt"),
        ("sweep.json", None, "is missing"),
    ],
)
def test_corrupt_record_is_rejected(name, corrupt, expected, caplog):
    run_inline(SPACE, "intact")
    path = run_inline(SPACE, "corrupt").path
    if corrupt:
        (path / name).write_bytes(corrupt((path / name).read_bytes()))
    else:
        (path / name).unlink()
    checksums = compute_checksums(path)
    for function in (lambda: open_sweep("corrupt"), lambda: run_inline(SPACE, "corrupt")):
        with pytest.raises(UserError, match=f"corrupt/{name} {expected}"):
            function()
    assert compute_checksums(path) == checksums
    assert open_sweep("intact").state == "finished"
    assert [sweep.name for sweep in list_sweeps()] == ["intact"]
    assert "Sweep corrupt is skipped" in caplog.text


def test_hinted_command_makes_a_corrupt_journal_resumable():
    journal = run_inline(SPACE).path / "journal.log"
    journal.write_bytes(zero_block(journal.read_bytes()))
    with pytest.raises(UserError) as error:
        open_sweep()
    subprocess.run(str(error.value).split("`")[1], shell=True, check=True)
    assert [trial.state for trial in run_inline(SPACE).trials] == ["completed"] * 3


def test_sweep_that_starts_again_keeps_its_recorded_epochs():
    params = {"x": {"low": -3, "high": 3}, "fault": "raise"}
    first = run_inline(SPACE | {"params": params}, crash_after=5)
    assert [(trial.state, trial.epochs) for trial in first.trials] == [("failed", 2), ("running", 2)]
    second = run_inline(SPACE)
    assert second.id != first.id
    (archive_path,) = second.path.glob("previous/*")
    archive = open_sweep(archive_path)
    assert [trial.history for trial in archive.trials] == [trial.history for trial in first.trials]
    assert (archive.fetch_directory(archive.best.checkpoint) / "epoch").read_text() == "2"


def test_read_only_workspace_gives_a_clear_error(cli, home):
    run_inline(SPACE)
    if not shutil.which("mount") or subprocess.run(["mount", "--bind", "-o", "ro", home, home]).returncode:
        pytest.skip("needs permission to mount")
    try:
        assert "Best: trial" in cli("status").stdout
        for command in ("promote", "confirm"):
            stderr = cli(command, code=1).stderr
            assert re.search(f"error: .*{home}.*Read-only file system", stderr)
            assert "Traceback" not in stderr
    finally:
        subprocess.run(["umount", "--lazy", home], check=True)
