"""The report in a browser."""

import re

from browser import page  # noqa: F401
from playwright.sync_api import expect
from report.fake_trainables import METRIC, SPECIAL_NAMES

from searchlab.report.builder import build_report
from searchlab.report.page import render_page


def test_page_works_offline_in_a_sandboxed_frame(phase_sweep, page):  # noqa: F811
    """The frame is MLflow's: its artifact viewer loads a blob URL with sandbox="allow-scripts"."""
    html = render_page(build_report(phase_sweep))
    errors = []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.context.set_offline(True)
    page.set_viewport_size({"width": 390, "height": 800})
    page.set_content('<body style="margin: 0"><iframe sandbox="allow-scripts" width=390 height=790 frameborder=0>')
    load_blob = "(frame, html) => frame.src = URL.createObjectURL(new Blob([html], {type: 'text/html'}))"
    page.eval_on_selector("iframe", load_blob, html)
    frame = page.frame_locator("iframe")
    expect(frame.locator("body.drawn")).to_be_attached()
    assert frame.locator("html").evaluate("root => root.scrollWidth") <= 390
    assert frame.locator(".panel").count() == frame.locator(".panel:has-text('(synthetic data)')").count() == 8

    assert frame.locator("b, [onerror], svg a[href], tspan[style*=bold]").count() == 0
    assert set(SPECIAL_NAMES[:4]) < set(frame.locator("#table-configurations td").all_text_contents())
    svg_texts = set(frame.locator("svg text").all_text_contents())
    assert {METRIC, *SPECIAL_NAMES[1:4], '_under "q", $x^2$ bell '} < svg_texts

    frame.get_by_role("link", name="Leaderboard").click()
    expect(frame.get_by_role("heading", name="Leaderboard")).to_be_in_viewport()
    leaderboard = frame.locator("#table-leaderboard")
    numbers = [str(trial.number) for trial in phase_sweep.trials]
    for expected in (numbers, numbers[::-1]):
        leaderboard.get_by_role("button", name="trial").click()
        assert leaderboard.locator("td:first-child").all_text_contents() == expected
    leaderboard.get_by_text("LaTeX").click()
    assert "synthetic data" in leaderboard.locator("pre").inner_text()

    curves = frame.locator("#progress .plot").last
    curves.locator("select").select_option("val/accuracy")
    expect(curves.locator(".ytitle")).to_have_text("val/accuracy")
    curves.locator(".point").first.hover(force=True)
    expect(curves.locator(".hovertext")).to_contain_text(re.compile(r"trial \d+.*epoch 2: 0\.\d+"))
    ribbons = frame.locator("#predictions .plot").first
    ribbons.locator(".trace.bars").nth(1).locator(".point").first.hover(force=True)
    expect(ribbons.locator(".hovertext")).to_contain_text(SPECIAL_NAMES[1])

    assert not errors
    assert all(url.startswith(("data:", "blob:")) for url in page.requested_urls)
