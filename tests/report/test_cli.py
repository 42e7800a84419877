import csv
import socket
import time
from pathlib import Path

import pytest
import toy
from inline import invoke_command, run_inline

from searchlab.errors import UserError
from searchlab.report.builder import build_report_table
from searchlab.tracking.client import create_client
from searchlab.tracking.process import sync_sweep


def test_page_is_logged_to_the_parent_run(database, tmp_path):
    sweep = run_inline(toy.make_space(trials=2))
    assert "searchlab sync sweep" in invoke_command("report")
    sync_sweep(sweep)
    run_id = invoke_command("report", "--json")["run_id"]
    assert run_id == sweep.read_run_ids()["parent"]
    logged_path = Path(create_client().download_artifacts(run_id, "report.html", str(tmp_path)))
    assert logged_path.read_bytes() == (sweep.path / "report.html").read_bytes()


def test_page_is_written_when_mlflow_is_down(phase_sweep, cli, monkeypatch):
    sync_sweep(phase_sweep)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}")
        start_time = time.monotonic()
        document = cli("report", "--json")
    assert time.monotonic() - start_time < 120, "MLflow's default retries take about four minutes"
    assert document["run_id"] is None
    assert Path(document["file"]) == phase_sweep.path / "report.html"
    assert "Leaderboard" in Path(document["file"]).read_text(encoding="utf-8")
    assert document["labels"] == ["synthetic data"]
    assert set(document["tables"]) >= {"configurations", "leaderboard", "baselines", "confusion", "compute"}


def test_single_table_is_printed_or_exported(phase_sweep, cli, tmp_path):
    stdout = cli("report", "--table", "configurations").stdout
    assert "synthetic data" in stdout and " ± " in stdout and "a|b *c* [d](e)" in stdout
    path = tmp_path / "new" / "Trials.CSV"
    cli("report", "phases", "--table", "leaderboard", "--out", path)
    rows = list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))
    assert [int(row["trial"]) for row in rows] == [trial.number for trial in phase_sweep.rank_trials()]
    assert not (phase_sweep.path / "report.html").exists()


def test_invalid_options_are_reported(cli, tmp_path):
    sweep = run_inline(toy.make_space(trials=2))
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    assert ".csv, .md or .tex" in cli("report", "--out", notes, code=2).stderr
    assert "Cannot write" in cli("report", "--out", notes / "table.md", code=2).stderr
    assert notes.read_text() == "mine"
    with pytest.raises(UserError, match="Did you mean 'leaderboard'"):
        build_report_table(sweep, "leaderbord")
    with pytest.raises(UserError, match="requires 10 configurations"):
        build_report_table(sweep, "importance")
    with pytest.raises(UserError, match="has no pareto table"):
        build_report_table(sweep, "pareto")
