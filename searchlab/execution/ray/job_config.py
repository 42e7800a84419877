"""The settings of the driver's Ray job."""

import itertools
import sys
from pathlib import Path

import ray
from ray.job_config import JobConfig


class DriverPathJobConfig(JobConfig):
    """Makes workers import the same libraries as the driver.

    Ray prepends the current directory to their `sys.path`, where a `yaml.py` or a searchlab checkout would shadow the
    installed package. This keeps it only if it precedes the installed packages in the driver's `sys.path` too.
    """

    def _serialize(self) -> str:
        site_directory = Path(ray.__file__).resolve().parents[1]
        directories = (Path(entry).resolve() for entry in sys.path)
        leading_directories = set(itertools.takewhile(site_directory.__ne__, directories))
        self._py_driver_sys_path: list[str] = [
            entry for entry in self._py_driver_sys_path if Path(entry).resolve() in leading_directories
        ]
        return super()._serialize()
