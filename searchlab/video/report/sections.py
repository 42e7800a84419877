"""The sections that video models add to a report. Positions are relative to `report.builder.COMMON_SECTIONS`."""

from searchlab.report.blocks import Section
from searchlab.video.report.phase_evaluation import build_test_scores_section
from searchlab.video.report.phase_predictions import build_predictions_section
from searchlab.video.report.tool_presence import build_tool_presence_section, list_label_warnings

SECTIONS = (
    Section(25, "Test split", build_test_scores_section, ["test", "test_phases", "test_videos"]),
    Section(55, "Tool presence", build_tool_presence_section, ["tools"], list_warnings=list_label_warnings),
    Section(65, "Predictions", build_predictions_section, ["baselines", "confusion"], runs_model=True),
)
