"""The Task for video. Each method imports its module on first use, so that commands start quickly."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from searchlab.errors import UserError
from searchlab.formatting import format_metrics
from searchlab.video.demo import DEMOS

if TYPE_CHECKING:
    from searchlab.tasks import Batches


class VideoTask:
    check_names = ("causality",)

    def load_dataset(self, path: Path, manifest: Any) -> Any:
        from searchlab.video.dataset import VideoDataset

        return VideoDataset(path, manifest)

    def generate_demo_data(self, name: str) -> tuple[Any, Iterable[Any]] | None:
        if name not in DEMOS:
            return None
        demo = import_module(f"searchlab.video.demo.{DEMOS[name]}")
        return demo.DESCRIPTION, demo.generate_videos()

    def describe_data(self, data: Any) -> Sequence[str]:
        from searchlab.video.training_data import describe_data

        return describe_data(data)

    def is_offline(self, config: Any) -> bool:
        """A field named `offline` is a hyperparameter with a meaning of its own, so only a property counts."""
        is_field = any(field.name == "offline" for field in dataclasses.fields(config))
        return not is_field and bool(getattr(config, "offline", False))

    def create_ensemble(self, members: Sequence[Any]) -> Any | None:
        from searchlab.video.ensemble import create_ensemble

        return create_ensemble(members)

    def check_model_class(self, model_class: Any) -> Sequence[str]:
        from searchlab.video.model_contract import check_model_class

        return check_model_class(model_class)

    def check_model(self, model: Any, val_groups: Sequence[Any]) -> Any:
        from searchlab.video.model_checks import check_model

        return check_model(model, val_groups)

    def score_model(self, registered: Any, dataset: Any, note: Callable[[str], None]) -> dict[str, Any]:
        from searchlab.video.evaluation import score_model

        return score_model(registered, dataset, note)

    def describe_test_overlap(self, dataset: Any, used_dataset: Any) -> str | None:
        from searchlab.video.evaluation import describe_test_overlap

        return describe_test_overlap(dataset, used_dataset)

    def format_scores(self, scores: Mapping[str, Any]) -> str:
        if "strict" in scores:
            accuracy, jaccard = (scores["strict"][name]["mean"] / 100 for name in ("accuracy", "jaccard"))
            return f"strict accuracy {accuracy:.4f}, Jaccard {jaccard:.4f}"
        return format_metrics(scores["metrics"])

    def check_output_path(self, path: Path) -> None:
        from searchlab.video.prediction_outputs import check_output_path

        check_output_path(path)

    def read_inputs(
        self, registered: Any, model: Any, path: Path, note: Callable[[str], None], *, stream: bool, **options: Any
    ) -> "Batches":
        from searchlab.video.prediction_inputs import RateOptions, read_inputs

        for option in options.keys() - {field.name for field in dataclasses.fields(RateOptions)}:
            raise UserError(f"Model {registered} takes no table, so --{option.replace('_', '-')} does not apply.")
        return read_inputs(registered, model, path, RateOptions(**options), note, stream=stream)

    def write_predictions(self, model: Any, batches: "Batches", file: TextIO, *, stream: bool) -> int:
        from searchlab.video.prediction_outputs import write_predictions

        return write_predictions(model, batches, file, stream=stream)

    def open_stream(self, registered: Any, model: Any, device: str) -> Any:
        from searchlab.video.streaming import FramePredictor

        return FramePredictor(registered, model, device)

    def serve_request(self, model: Any, data: Any, params: Mapping[str, Any], training_data: Any) -> Any:
        from searchlab.video.serving import serve_request

        return serve_request(model, data, params)

    def get_report_sections(self) -> Sequence[Any]:
        from searchlab.video.report.sections import SECTIONS

        return SECTIONS
