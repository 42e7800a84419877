"""Choose the runner for a sweep's kind of trainable."""

from pathlib import Path

from searchlab.execution.trial_runner import TrialRunner
from searchlab.execution.worker_config import WorkerConfig


def create_runner(config: WorkerConfig, temp_directory: Path) -> TrialRunner:
    """Import the trainable, and do nothing else: a template calls this before it forks."""
    spec = config.source.load_spec()
    if not spec.is_program:
        return TrialRunner(config, spec, temp_directory)
    from searchlab.execution.programs.runner import ProgramRunner

    return ProgramRunner(config, spec, temp_directory)
