"""`searchlab ui` in a browser, on synthetic data. Screenshots are saved in tmp_path."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
from browser import TIMEOUT_SECONDS, page  # noqa: F401
from inline import run_inline, use_inline_executor
from playwright.sync_api import expect
from running import wait_until
from tracking.reporting import make_space

from searchlab import confirm, evaluate, promote
from searchlab.cli.mlflow import serve_ui
from searchlab.cli.report import write_report
from searchlab.store import Store
from searchlab.study.driver_lock import acquire_driver_lock
from searchlab.tracking.mirror import Mirror
from searchlab.tracking.ui_server import lock_port
from searchlab.video.data import Description, Video

SMALL_BLUR = 5.556125203127184e-05
SPACE = {
    "trainable": f"{Path(__file__).parents[1]}/registry/centroids.py:Centroids",
    "data": "d",
    "metric": "val/accuracy",
    "mode": "max",
    "epochs": 1,
    "sampler": "grid",
    "finalists": 1,
    "params": {"blur": {"choices": [1.0, 2.0, 3.0, SMALL_BLUR]}},
    "start": [{"blur": 3.0, "fault": "lucky"}],
}
"""The lucky trial is the best in the sweep, so `confirm` chooses another one, which is not a finalist."""


def publish_dataset():
    rng = np.random.default_rng(0)
    phases = np.arange(60) // 20
    videos = [
        Video(f"d{index}", split, np.arange(60), np.float32(2 * np.eye(4)[phases] + rng.normal(size=(60, 4))), phases)
        for index, split in enumerate(["train", "val", "test"] * 2)
    ]
    Store().publish_dataset("d", Description(("a", "b", "c"), synthetic=True), videos)


@contextlib.contextmanager
def start_ui(log_path):
    """Yield the process of `searchlab ui` and its port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with log_path.open("w") as output:
        command = [sys.executable, "-m", "searchlab", "ui", "--port", str(port)]
        ui = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT, start_new_session=True)
    try:
        yield ui, port
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(ui.pid, signal.SIGKILL)


def follow_link(page, name):  # noqa: F811
    """Stay in this tab, although the links of a description open another, because loading MLflow takes seconds."""
    link = page.get_by_role("link", name=name, exact=True).first
    link.evaluate("link => link.removeAttribute('target')")
    link.click()


def test_ui_leads_from_the_best_trial_to_the_test_score_and_back(page, client, tmp_path, monkeypatch, capsys):  # noqa: F811
    publish_dataset()
    sweep = run_inline(SPACE, "s")
    log_path = tmp_path / "ui.log"

    def read_link():
        assert ui.poll() is None, log_path.read_text()
        return re.search(r"best first: (\S+)\n", log_path.read_text())

    def assert_trials_are_listed():
        rows = page.get_by_role("link", name=re.compile(r"^s-\d+$"))
        expect(rows).to_have_count(5)
        assert min(rows.all(), key=lambda row: row.bounding_box()["y"]).inner_text() == "s-001"
        for column in ("best/val/accuracy", "outcome", "blur", "fault"):
            expect(page.get_by_role("columnheader").get_by_text(column, exact=True)).to_be_visible()

    with start_ui(log_path) as (ui, port):
        wait_until(read_link, TIMEOUT_SECONDS)  # although the sweep had not reached MLflow
        link = read_link()[1]
        serve_ui()
        assert link in capsys.readouterr().err
        use_inline_executor(monkeypatch)
        winner = confirm(sweep, seeds=3, top=2).winner.trial
        manifest = promote(sweep).manifest
        assert (manifest.trial, manifest.retrained) == (winner, True)
        test_score = evaluate("s").record.headline
        write_report(["s"], predictions=False)

        page.goto(link)
        assert_trials_are_listed()
        page.reload()
        assert_trials_are_listed()
        page.screenshot(path=tmp_path / "trials.png")
        cell = page.get_by_role("gridcell").filter(has_text=repr(SMALL_BLUR))
        assert cell.evaluate("cell => [cell, ...cell.querySelectorAll('*')].every(e => e.scrollWidth <= e.clientWidth)")
        expect(page.get_by_role("gridcell", name="none", exact=True)).to_have_count(4)  # the default of `fault`

        follow_link(page, "s-001")
        expect(page.get_by_text("lucky", exact=True)).to_be_visible()
        page.go_back()
        assert_trials_are_listed()

        page.get_by_role("columnheader").get_by_role("checkbox").first.check()
        page.get_by_role("button", name="Compare").click()
        expect(page.get_by_text("Comparing 5 Runs")).to_be_visible()
        for text in ("s-004", "best/val/accuracy", "lucky"):
            expect(page.get_by_text(text, exact=True).first).to_be_attached()
        assert "searchlab." not in page.inner_text("body")  # the mirror's internal tags
        page.screenshot(path=tmp_path / "comparison.png")
        page.go_back()

        champion_row = page.get_by_role("row").filter(has_text="s/1").get_attribute("row-id")
        trial_name = page.locator(f"[row-id='{champion_row}']").get_by_role("link").inner_text()
        assert trial_name == f"s-{winner:03d}"
        follow_link(page, trial_name)
        expect(page.get_by_text(test_score).first).to_be_visible()
        page.screenshot(path=tmp_path / "trial.png")
        follow_link(page, "s/1")
        expect(page.get_by_role("heading", name="Test scores")).to_be_visible()
        expect(page.get_by_text(re.compile(r"^@\s*champion$"))).to_be_visible()
        expect(page.get_by_role("listitem").filter(has_text=test_score)).to_contain_text("has had 1 evaluation,")
        expect(page.get_by_role("link", name="Model registry")).to_be_visible()  # the GenAI sidebar has none
        assert "searchlab:" not in page.inner_text("body")  # the comments around sections
        page.screenshot(path=tmp_path / "version.png")

        follow_link(page, f"{trial_name}-seed-{manifest.seed}")
        expect(page.get_by_text("test/d/strict/accuracy")).to_be_visible()
        page.screenshot(path=tmp_path / "retrained.png")
        follow_link(page, f"trial {winner} of sweep s")
        expect(page.get_by_role("heading", name=trial_name, exact=True)).to_be_visible()

        server = f"http://127.0.0.1:{port}/"
        experiment = f"{server}#/experiments/{link.rpartition('/')[2]}"
        page.goto(f"{experiment}/runs/{sweep.read_run_ids()['parent']}/artifacts/report.html")
        expect(page.frame_locator("iframe").get_by_role("heading", name="Leaderboard")).to_be_visible()

        assert all(url.startswith((server, "data:", "blob:")) for url in page.requested_urls)
        processes = [ui, *ui.children(recursive=True)]
        connections = [connection for process in processes for connection in process.net_connections()]
        listeners = [tuple(connection.laddr) for connection in connections if connection.status == psutil.CONN_LISTEN]
        assert listeners == [("127.0.0.1", port)]
        assert {connection.raddr.ip for connection in connections if connection.raddr} <= {"127.0.0.1"}
        os.killpg(ui.pid, signal.SIGINT)  # as Ctrl-C does
        assert ui.wait(TIMEOUT_SECONDS) == 130
        assert not [process for process in processes if process.is_running()]
        assert "Traceback" not in log_path.read_text()


def test_link_waits_for_the_mirror_of_a_sweep_that_has_just_started(client, capsys):
    sweep = run_inline(make_space(0), crash_after=0)
    mirror = threading.Timer(0.5, lambda: Mirror(sweep, client).sync_runs(is_running=True))

    with acquire_driver_lock(sweep.path), lock_port(5123):  # stands for a UI that is up
        mirror.start()
        serve_ui()
    mirror.join()

    (run,) = client.search_runs(
        [experiment.experiment_id for experiment in client.search_experiments()], "tags.`sweep.epochs` = '2'"
    )
    assert run.info.status == "RUNNING"
    assert f"http://127.0.0.1:5123/trials/{run.info.experiment_id}" in capsys.readouterr().err
