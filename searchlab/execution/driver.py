"""Run a sweep: acquire the driver lock, execute trials and record the final state."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from threadpoolctl import threadpool_limits

from searchlab.errors import Failure, UserError
from searchlab.execution.cross_validation import DataScheme
from searchlab.execution.dataset_location import DatasetLocation
from searchlab.execution.dispatcher import TaskDispatcher
from searchlab.execution.driver_log import DriverLog
from searchlab.execution.executor import Executor
from searchlab.execution.gpu_packing import create_gpu_packer
from searchlab.execution.mirroring import SyncProgressLogger
from searchlab.execution.node_checks import SHARED_STORAGE_HINT, write_probe
from searchlab.execution.ray import is_local_address, launch_executor
from searchlab.execution.resources import (
    TrialResources,
    check_local_resources,
    request_first_node,
    resolve_trial_resources,
)
from searchlab.execution.signals import SignalHandler
from searchlab.execution.worker_config import WorkerConfig
from searchlab.provenance.resource_files import ResourceFiles
from searchlab.space.plan import Plan
from searchlab.study.checkpoints import delete_orphans, get_referenced_keys
from searchlab.study.coordinator import Coordinator, SpaceError
from searchlab.study.driver_lock import acquire_driver_lock
from searchlab.study.events import RunStateChanged
from searchlab.study.journal import JOURNAL_FILE, append_event
from searchlab.study.recorder import StudyRecorder
from searchlab.study.requests import apply_requests, take_stop_request
from searchlab.study.storage import CorruptDirectoryError, Storage
from searchlab.study.sweep import Sweep
from searchlab.study.sweep_directory import create_sweep_directory, prepare_sweep
from searchlab.tracking.process import MirrorProcess, run_mirror
from searchlab.workspace import check_outside_job_directory

SUSPEND_TIMEOUT_SECONDS = 8.0
"""For running trials to finish their epoch and save, once the sweep must stop."""
MAINTENANCE_INTERVAL_SECONDS = 1.0
PROGRESS_INTERVAL_SECONDS = 0.2
MAX_PROGRESS_CPU_FRACTION = 0.05
"""The cost of a display grows with the number of trials, so a large sweep updates it less often."""

ProgressCallback = Callable[[Sweep], None]

logger = logging.getLogger("searchlab")


def execute_sweep(
    make_plan: Callable[[], Plan],
    path: Path,
    address: str | None = None,
    progress: ProgressCallback = lambda sweep: None,
    on_stop: Callable[[Sweep], None] = lambda sweep: None,
    executor: Executor | None = None,
) -> Sweep:
    """Run or resume the sweep in `path` to its end. After any exception, the same call resumes it.

    `make_plan` is called while Ray starts, because importing a trainable takes about as long. `on_stop` is called
    once the sweep has finished or been interrupted, before the wait for MLflow. With `executor`, Ray is not started.
    """
    is_local = is_local_address(address)
    with (
        SignalHandler() as signals,
        ExitStack() as mirror_stack,
        ExitStack() as sweep_stack,
        ExitStack() as executor_stack,
    ):
        wait_for_executor = (lambda: executor) if executor else executor_stack.enter_context(launch_executor(address))
        plan = make_plan()
        if is_local:
            check_local_resources(plan)
        check_outside_job_directory(path, plan.space.storage)
        coordinator = sweep_stack.enter_context(_open_coordinator(plan, path))
        recorder = coordinator.recorder
        log = DriverLog(recorder.sweep)
        log.log_start()
        sweep_stack.callback(log.log_end)
        mirror_stack.enter_context(log.copy_warnings())
        mirror = mirror_stack.enter_context(_mirror_sweep(recorder.sweep, on_stop))
        progress(recorder.sweep)
        with _record_interruption(recorder), _convert_os_errors(path):
            if not coordinator.is_done:
                with signals.poll_for_stop(lambda: take_stop_request(path)):
                    dispatcher = _start_dispatcher(plan, coordinator, wait_for_executor(), is_local=is_local)
                    _run_trials(coordinator, dispatcher, mirror, signals, log, progress)
                _raise_stop_cause(plan, coordinator, signals)
            executor_stack.close()
            _finish_sweep(recorder)
        _check_has_finalist(recorder.sweep)
    return Sweep(path)


def create_worker_config(
    plan: Plan, recorder: StudyRecorder, resources: TrialResources, *, is_local: bool
) -> WorkerConfig:
    space = plan.space
    sweep = recorder.sweep
    dataset_storage = Storage(space.storage) / "datasets" if space.storage and not is_local else None
    return WorkerConfig(
        source=plan.source,
        data=DatasetLocation.from_dataset(plan.dataset, dataset_storage) if plan.dataset else None,
        storage=sweep.storage,
        objectives=tuple(space.metric),
        score_sign=space.signs[0],
        epochs=space.epochs,
        assessment_settings=space.assess or {},
        thread_count=resources.thread_count,
        gpu_fraction=resources.gpu,
        resource_files=None if is_local else _collect_resource_files(plan),
        inputs=plan.create_input_config(sweep.id, sweep.path, sweep.created, sweep.inputs),
        scheme=DataScheme(sweep.fold_count, tuple(space.metric), plan.refit),
    )


def _collect_resource_files(plan: Plan) -> ResourceFiles:
    files = ResourceFiles.from_source(plan.source, plan.space.inputs)
    for notice in files.describe_transfer():
        logger.warning("%s", notice)
    return files


@contextmanager
def _open_coordinator(plan: Plan, path: Path) -> Iterator[Coordinator]:
    """Lock the sweep's directory and record the start of a run."""
    with ExitStack() as stack:
        with _convert_os_errors(path):
            create_sweep_directory(path)
            stack.enter_context(acquire_driver_lock(path))
            take_stop_request(path)  # It was meant for an earlier run.
            recorder = stack.enter_context(closing(StudyRecorder(prepare_sweep(path, plan), plan.search_space)))
            coordinator = Coordinator(recorder, can_assess=plan.should_assess, can_save=plan.spec.can_save)
            stack.enter_context(closing(coordinator.checkpoints))
            recorder.record_run_state(finished=False)
            recorder.commit()
            apply_requests(coordinator)
        yield coordinator


@contextmanager
def _mirror_sweep(sweep: Sweep, on_stop: Callable[[Sweep], None]) -> Iterator[MirrorProcess]:
    with run_mirror(sweep.path) as mirror:
        try:
            yield mirror
        except (UserError, Failure) as error:
            if isinstance(error, Failure):
                on_stop(Sweep(sweep.path))
            # Logged now, as the wait for MLflow can be long. A handler may reject the surrogates of a non-UTF-8 path.
            logger.error("error: %s", str(error).encode(errors="backslashreplace").decode())
            error.is_logged = True
            raise
        except KeyboardInterrupt:
            on_stop(Sweep(sweep.path))
            raise
        else:
            on_stop(Sweep(sweep.path))
        finally:
            mirror.finish(SyncProgressLogger(sweep).log_progress)


def _start_dispatcher(plan: Plan, coordinator: Coordinator, executor: Executor, *, is_local: bool) -> TaskDispatcher:
    if not is_local:
        request_first_node(plan, executor.request_node)
    nodes = executor.list_node_resources()
    resources = resolve_trial_resources(plan, nodes, is_local=is_local)
    config = create_worker_config(plan, coordinator.recorder, resources, is_local=is_local)
    _prepare_storage(plan, coordinator.sweep, config)
    dispatcher = TaskDispatcher(coordinator, executor, create_gpu_packer(plan, coordinator.sweep, resources, nodes))
    dispatcher.start_executor(config)
    return dispatcher


def _prepare_storage(plan: Plan, sweep: Sweep, config: WorkerConfig) -> None:
    """Delete orphaned checkpoints, check that `space.storage` is writable, and upload the dataset to it."""
    uri = plan.space.storage
    try:
        delete_orphans(sweep)
        if uri:
            config.storage.delete(write_probe(config.storage))
        if config.data:
            config.data.upload_dataset()
    except (OSError, ValueError) as error:
        if not uri:
            raise
        raise plan.document.make_error(["storage"], f"cannot use {uri}: {error}. {SHARED_STORAGE_HINT}") from None


def _run_trials(
    coordinator: Coordinator,
    dispatcher: TaskDispatcher,
    mirror: MirrorProcess,
    signals: SignalHandler,
    log: DriverLog,
    progress: ProgressCallback,
) -> None:
    """Process events until the sweep is done. On a signal or a fatal error, suspend the running trials instead."""
    recorder = coordinator.recorder
    # The workers occupy the cores. On busy cores, the sampler's small matrix operations are 10x slower with threads.
    with signals.defer_signals(), threadpool_limits(1):
        last_maintenance = time.monotonic()
        next_progress = last_maintenance + PROGRESS_INTERVAL_SECONDS
        while not (signals.exceptions or coordinator.fatal_error or coordinator.is_done):
            dispatcher.process_event()
            now = time.monotonic()
            if now - last_maintenance >= MAINTENANCE_INTERVAL_SECONDS:
                last_maintenance = now
                dispatcher.update_slot_count()
                recorder.sync_journal()
                coordinator.delete_unreferenced_files()
                mirror.restart_if_dead()
            if now >= next_progress:
                start_cpu_seconds = time.thread_time()
                apply_requests(coordinator)
                log.log_trials()
                recorder.sweep.elapsed = recorder.elapsed
                progress(recorder.sweep)
                cpu_seconds = time.thread_time() - start_cpu_seconds
                next_progress = now + max(PROGRESS_INTERVAL_SECONDS, cpu_seconds / MAX_PROGRESS_CPU_FRACTION)
        if not isinstance(coordinator.fatal_error, SpaceError):
            deadline = time.monotonic() + SUSPEND_TIMEOUT_SECONDS
            dispatcher.suspend_tasks(lambda: len(signals.exceptions) < 2 and time.monotonic() < deadline)
    progress(recorder.sweep)


def _raise_stop_cause(plan: Plan, coordinator: Coordinator, signals: SignalHandler) -> None:
    if signals.exceptions:
        raise signals.exceptions[0]
    error = coordinator.fatal_error
    if isinstance(error, SpaceError):
        raise plan.document.make_error([error.key], str(error))
    if error:
        raise error


def _finish_sweep(recorder: StudyRecorder) -> None:
    """Fetch the finalists' checkpoints into the sweep's directory, delete all others and record the final state."""
    sweep = recorder.sweep
    recorder.sync_journal()
    for key in get_referenced_keys(sweep):
        try:
            sweep.fetch_directory(key)
        except CorruptDirectoryError as error:  # The scores remain valid, and whatever needs the checkpoint fails.
            logger.warning("%s", error)
    delete_orphans(sweep)
    recorder.record_run_state(finished=True)
    recorder.commit()
    recorder.sync_journal()


def _check_has_finalist(sweep: Sweep) -> None:
    if not sweep.finalists:
        errors = (f" Trial {trial.number}: {trial.error.splitlines()[-1]}" for trial in sweep.trials if trial.error)
        raise Failure(f"No trial succeeded.{next(errors, '')}")


@contextmanager
def _record_interruption(recorder: StudyRecorder) -> Iterator[None]:
    try:
        yield
    except (Exception, KeyboardInterrupt, SystemExit) as error:
        is_expected = isinstance(error, UserError | Failure | KeyboardInterrupt)
        problem = str(error) if is_expected else repr(error)
        event = RunStateChanged(finished=False, problem=problem or None, elapsed=recorder.elapsed)
        recorder.sweep.apply_event(event)
        with suppress(OSError):
            recorder.close()  # It may hold half a batch, which must not be committed.
            append_event(recorder.sweep.path / JOURNAL_FILE, event)
        raise


@contextmanager
def _convert_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failure(f"Cannot write the sweep to {path}: {error}") from None
