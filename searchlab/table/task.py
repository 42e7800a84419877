"""The Task for tables. Each method imports its module on first use, so that commands start quickly."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from searchlab.errors import UserError
from searchlab.formatting import format_metrics
from searchlab.table.description import Description

if TYPE_CHECKING:
    from searchlab.tasks import Batches


class TableTask:
    check_names = ("prediction",)

    def load_dataset(self, path: Path, manifest: Any) -> Any:
        from searchlab.table.dataset import TableDataset

        return TableDataset(path, manifest)

    def generate_demo_data(self, name: str) -> None:
        return None

    def describe_data(self, data: Any) -> Sequence[str]:
        description = Description.from_json(data.description)
        classes = f" into {', '.join(description.classes)}" if description.classes else ""
        return [
            f"{data.name}, fingerprint {data.fingerprint}.",
            f"Task: {description.problem} of {description.target.name}{classes}.",
            f"Features: {', '.join(f'{feature.name} ({feature.kind})' for feature in description.features)}.",
        ]

    def is_offline(self, config: Any) -> bool:
        return False

    def check_model_class(self, model_class: Any) -> Sequence[str]:
        return []

    def check_model(self, model: Any, val_groups: Sequence[Any]) -> Any:
        from searchlab.table.model import check_model

        return check_model(model, val_groups)

    def create_ensemble(self, members: Sequence[Any]) -> Any:
        from searchlab.table.model import Ensemble

        return Ensemble(members)

    def score_model(self, registered: Any, dataset: Any, note: Callable[[str], None]) -> dict[str, Any]:
        from searchlab.table.evaluation import score_model

        return score_model(registered, _get_description(registered), dataset)

    def describe_test_overlap(self, dataset: Any, used_dataset: Any) -> str | None:
        from searchlab.table.evaluation import describe_test_overlap

        return describe_test_overlap(dataset, used_dataset)

    def format_scores(self, scores: Mapping[str, Any]) -> str:
        return format_metrics(scores["metrics"])

    def check_output_path(self, path: Path) -> None:
        from searchlab.table.prediction import check_output_path

        check_output_path(path)

    def read_inputs(
        self, registered: Any, model: Any, path: Path, note: Callable[[str], None], *, stream: bool, **options: Any
    ) -> "Batches":
        from searchlab.table.prediction import read_inputs

        unknown_options = options.keys() - {"decimal", "date_format"} | ({"stream"} if stream else set())
        if unknown_options:
            option = min(unknown_options).replace("_", "-")
            raise UserError(f"Model {registered} takes a table, so --{option} does not apply. Omit it.")
        return read_inputs(_get_description(registered), path, note, **options)

    def write_predictions(self, model: Any, batches: "Batches", file: TextIO, *, stream: bool) -> int:
        from searchlab.table.prediction import write_predictions

        return write_predictions(model, batches, file)

    def open_stream(self, registered: Any, model: Any, device: str) -> Any:
        from searchlab.table.serving import RowPredictor

        return RowPredictor(model, _get_description(registered))

    def serve_request(self, model: Any, data: Any, params: Mapping[str, Any], training_data: Any) -> Any:
        from searchlab.table.serving import serve_request

        return serve_request(model, data, Description.from_json(training_data["description"]))

    def get_report_sections(self) -> Sequence[Any]:
        from searchlab.table.report import SECTIONS

        return SECTIONS


def _get_description(registered: Any) -> Description:
    return Description.from_json(registered.manifest.data.description)
