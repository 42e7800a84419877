"""The data that has guided a sweep through warm starts. It has selected params, so no test split may overlap it."""

import contextlib
from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict

from searchlab.errors import UserError
from searchlab.study.header import DataInfo
from searchlab.tasks import get_task

if TYPE_CHECKING:
    from searchlab.store import Dataset


class WarmStartData(BaseModel):
    """Includes the data of the earlier sweep's own warm starts."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    datasets: list[DataInfo]
    """Those whose train and val splits the earlier sweeps used."""
    sweeps_with_inputs: list[str] = []
    """The names of the earlier sweeps that read input files instead of a dataset."""

    def exclude_dataset(self, data: DataInfo | None) -> "WarmStartData":
        datasets = [other for other in self.datasets if not data or other.fingerprint != data.fingerprint]
        return WarmStartData(datasets=datasets, sweeps_with_inputs=self.sweeps_with_inputs)

    def open_datasets(self, subject: str) -> list["Dataset"]:
        """Raise UserError if any of the data cannot be inspected. `subject` names what depends on it."""
        if self.sweeps_with_inputs:
            raise UserError(
                f"Cannot rule out data leakage: {subject} depends on sweep {self.sweeps_with_inputs[0]}, which read "
                "input files instead of a dataset of the store. They may contain test data. Sweep without --warm-start."
            )
        return [_find_dataset(data, subject) for data in self.datasets]

    def check_data_leakage(self, subject: str, dataset: "Dataset") -> None:
        """Raise UserError unless the test split of `dataset` is known to be disjoint from this data."""
        task_name = dataset.manifest.task
        for used_dataset in self.open_datasets(subject):
            if used_dataset.fingerprint == dataset.fingerprint or used_dataset.manifest.task != task_name:
                continue
            overlap = get_task(task_name).describe_test_overlap(dataset, used_dataset)
            if overlap:
                raise UserError(
                    f"Data leakage: {subject} depends on the train and val splits of {used_dataset.name}, which "
                    f"overlap the test split of {dataset.name}. {overlap} Test on other data, or sweep without "
                    "--warm-start."
                )


def _find_dataset(data: DataInfo, subject: str) -> "Dataset":
    from searchlab.store import Store

    store = Store()
    for name in store.list_names():
        with contextlib.suppress(UserError):
            dataset = store.open_existing(name)
            if dataset.fingerprint == data.fingerprint:
                return dataset
    raise UserError(
        f"Cannot rule out data leakage: {subject} depends on a dataset {data.name} ({data.fingerprint}) that is no "
        "longer in the store. Ingest it again, under any name."
    )
