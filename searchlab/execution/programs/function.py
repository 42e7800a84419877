"""The adapter for a function."""

import contextvars
import inspect
import os
import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any

from searchlab.execution.programs.main_thread import start_job
from searchlab.execution.programs.program import Program, ProgramSettings
from searchlab.execution.trial_failures import TrialError
from searchlab.provenance.private_files import keep_resolved_paths_private
from searchlab.study.messages import TrialFailure
from searchlab.trainable import Context, reporting
from searchlab.trainable.mlflow_redirect import reset_active_runs
from searchlab.trial_channel import RANK_VARIABLES, TRIAL_VARIABLE, thread_trial

STOP_TIMEOUT_SECONDS = 5.0
"""For a stopped function's `finally` blocks."""


class FunctionProgram(Program):
    def __init__(
        self,
        function: Callable[..., Any],
        param_names: Collection[str],
        settings: ProgramSettings,
        config: Any,
        context: Context,
    ) -> None:
        super().__init__(settings, context)
        self._function = function
        self._arguments = dict(config if isinstance(config, dict) else vars(config))
        for name, value in {"epochs": context.epochs, "seed": context.seed}.items():
            is_accepted = name in self._arguments and name not in param_names
            if is_accepted and value is not None:
                self._arguments[name] = value
        if "epochs" in self._arguments and "epochs" not in param_names:
            self.epochs_marker.touch()
        self._description = self._describe_trial()
        self._working_directory = str(self.views[0].path)
        self._error: BaseException | None = None
        self._has_returned = threading.Event()
        self._is_active = False
        reporting.contexts[str(self._socket_path)] = context

    def _start_program(self) -> None:
        for name in RANK_VARIABLES:  # A scheduler may have set them for the node.
            os.environ.pop(name, None)
        keep_resolved_paths_private()
        start_job(lambda: contextvars.Context().run(self._run_function))

    def _resume_program(self) -> None:
        if not self._is_active:
            os.environ[TRIAL_VARIABLE] = self._description
            os.chdir(self._working_directory)
            self._is_active = True

    def _suspend_program(self) -> None:
        if self._is_active:
            self._working_directory = os.getcwd()  # noqa: PTH109 (the function may have changed it)
            self._is_active = False

    def close(self) -> None:
        self._resume_program()
        super().close()
        del reporting.contexts[str(self._socket_path)]
        os.environ.pop(TRIAL_VARIABLE, None)
        os.chdir(self.settings.project)

    def _stop_program(self) -> None:
        if self._blocked_connection:  # Otherwise it is in the middle of an epoch, and ends with the process.
            self._has_returned.wait(STOP_TIMEOUT_SECONDS)

    def _get_error(self) -> BaseException | None:
        return self._error

    def _run_function(self) -> None:
        pid = os.getpid()
        thread_trial.set(self._description)
        try:
            reset_active_runs()
            returned = self._function(**self._arguments)
            if inspect.isgenerator(returned):
                returned = self._run_generator(returned)
            if returned is not None:
                self._report_value(returned, "return")
        except SystemExit as error:
            self._error = error if error.code else None
        except BaseException as error:
            is_plain = isinstance(error, Exception) and not isinstance(error, StopIteration)
            self._error = error if is_plain else RuntimeError(repr(error)).with_traceback(error.__traceback__)
        if os.getpid() != pid:  # The function has forked, and this is its child.
            os._exit(0)
        self._has_returned.set()
        self._signal_exit()

    def _run_generator(self, generator: Any) -> Any:
        try:
            while True:
                value = next(generator)
                if value is not None:
                    self._report_value(value, "yield")
        except StopIteration as stop:
            return stop.value
        finally:
            generator.close()

    def _report_value(self, value: Any, origin: str) -> None:
        objectives = self.settings.objectives
        values = value if isinstance(value, tuple | list) and len(objectives) > 1 else [value]
        metrics = value if isinstance(value, Mapping) else dict(zip(objectives, values, strict=False))
        is_valid = isinstance(value, Mapping) or len(reporting.select_numbers(metrics)) == len(objectives)
        if is_valid:
            reporting.send_report(metrics, origin)
        elif origin == "yield" or not self.history.epochs:  # After its reports, it may return anything.
            message = (
                f"The function must {origin} {' and '.join(objectives)}, or a dict of numbers, not {value!r:.200}."
            )
            raise TrialError(TrialFailure("failed", message))
