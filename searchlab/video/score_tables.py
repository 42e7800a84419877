"""Format the result of `score_document` as tables, with its percentages as fractions like a trial's metrics."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from searchlab.formatting import format_count

PROTOCOLS = ("strict", "relaxed", "legacy")


@dataclass(frozen=True)
class Score:
    mean: float | None
    std: float | None = None

    def __str__(self) -> str:
        return " ± ".join(f"{value:.4f}" for value in (self.mean, self.std) if value is not None) or "-"


class ScoreTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str | Score]]


def _build_summary_table(document: Mapping[str, Any]) -> ScoreTable:
    rows: list[list[str | Score]] = [
        [protocol, *(_convert_score(**score) for score in document[protocol].values())]
        for protocol in PROTOCOLS
        if protocol in document
    ]
    videos = format_count(document["videos"], "video")
    frame_count = sum(video["frames"] for video in document["per_video"].values())
    title = (
        f"Scores on {videos} ({frame_count:,} frames). "
        "± is the standard deviation over videos for accuracy, else over phases."
    )
    return ScoreTable(title, ["protocol", *document["strict"]], rows)


def _build_segmental_table(document: Mapping[str, Any]) -> ScoreTable:
    scores = document["segmental"]
    return ScoreTable("Segmental scores (strict)", list(scores), [[_convert_score(value) for value in scores.values()]])


def _build_phase_table(document: Mapping[str, Any], protocol: str) -> ScoreTable:
    rows = {phase: scores[protocol] for phase, scores in document["per_phase"].items()}
    return _build_table(f"By phase ({protocol}), averaged over videos", "phase", rows)


def _build_video_table(document: Mapping[str, Any], protocol: str) -> ScoreTable:
    segmental = document["segmental"] if protocol == "strict" else ()
    rows = {
        video: scores[protocol] | {name: scores[name] for name in segmental}
        for video, scores in document["per_video"].items()
    }
    return _build_table(f"By video ({protocol}), averaged over its phases", "video", rows)


def build_score_tables(document: Mapping[str, Any], protocol: str = "strict") -> list[ScoreTable]:
    """The summary comes last, so that it stays visible in a terminal."""
    return [
        _build_video_table(document, protocol),
        _build_phase_table(document, protocol),
        _build_segmental_table(document),
        _build_summary_table(document),
    ]


def _build_table(title: str, name_header: str, rows: Mapping[str, Mapping[str, float | None]]) -> ScoreTable:
    header = [name_header, *next(iter(rows.values()))]
    return ScoreTable(title, header, [[name, *map(_convert_score, scores.values())] for name, scores in rows.items()])


def _convert_score(mean: float | None, std: float | None = None) -> Score:
    return Score(mean and mean / 100, std and std / 100)
