"""One test for each private Ray API that searchlab/execution/ray/ uses, so that an upgrade of Ray fails here by name.

No test starts a node. test_faults.py, test_privacy.py and tests/cluster cover the behaviour of the whole.
"""

import inspect
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray
from ray._private import ray_constants, services, worker
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.tune.execution.tune_controller import TuneController
from ray.tune.experiment import Experiment, Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import SearchAlgorithm

from searchlab.execution.ray.node import RAY_ENVIRONMENT


def assert_accepts(function, *parameter_names):
    assert set(parameter_names) <= set(inspect.signature(function).parameters)


def assert_uses(caller, *expressions):
    """An override or a patched attribute has no effect, and raises no error, once Ray stops using it."""
    source = inspect.getsource(caller)
    assert [expression for expression in expressions if expression not in source] == []


# supervisor.py


def test_ray_params():
    assert_accepts(RayParams, "temp_dir", "include_dashboard", "include_log_monitor", "no_monitor")
    assert_accepts(RayParams, "object_store_memory", "num_cpus", "num_gpus")
    assert_accepts(RayParams, "gcs_address", "gcs_server_port", "node_ip_address")


def test_node_constructor_and_gcs_address():
    assert_accepts(Node, "ray_params", "head", "shutdown_at_exit")
    assert isinstance(Node.gcs_address, property)
    assert isinstance(Node.node_id, property)


def test_node_start_api_server_is_the_only_start_of_the_dashboard():
    assert_uses(Node.start_head_processes, "self.start_api_server(")
    assert_uses(Node.start_api_server, "services.start_api_server(")
    assert inspect.getsource(Node).count("services.start_api_server(") == 1


def test_dashboard_dependency_error_selects_the_minimal_agent():
    assert_uses(services.start_raylet, "ray._private.utils.get_dashboard_dependency_error() is not None", "--minimal")


def test_node_dead_processes():
    process = subprocess.Popen([sys.executable, "-c", "raise SystemExit(3)"])
    process.wait()
    node = SimpleNamespace(all_processes={"raylet": [SimpleNamespace(process=process)]})
    assert Node.dead_processes(node) == [("raylet", process)]


# head.py


def test_gcs_client_get_all_node_info():
    from ray._raylet import InnerGcsClient
    from ray.core.generated.gcs_pb2 import GcsNodeInfo

    assert_accepts(InnerGcsClient.get_all_node_info, "timeout", "state_filter")  # GcsClient delegates to it.
    assert GcsNodeInfo.GcsNodeState.Name(GcsNodeInfo.ALIVE) == "ALIVE"


def test_gcs_client_drain_node():
    from ray._raylet import InnerGcsClient

    parameter_names = list(inspect.signature(InnerGcsClient.drain_node).parameters)
    assert parameter_names[1:] == ["node_id", "reason", "reason_message", "deadline_timestamp_ms", "timeout"]


def test_version_check_of_a_joining_node():
    assert_uses(Node.check_version_info, "get_cluster_metadata(", "utils.check_version_info(")
    assert_uses(ray._private.utils.check_version_info, '["ray_version"]', '["python_version"]', "RuntimeError")


def test_authentication_token_loader_reset_cache():
    from ray._raylet import AuthenticationTokenLoader

    assert callable(AuthenticationTokenLoader.instance().reset_cache)


# session.py and node.py


@pytest.mark.parametrize(("name", "flag"), [("find_gcs_addresses", "--gcs-address"), ("find_node_ids", "--node_id")])
def test_services_find_local_nodes(name, flag):
    assert not inspect.signature(getattr(services, name)).parameters
    assert_uses(services, f'_find_address_from_flag("{flag}")')


def test_enable_ray_cluster_constant_selects_loopback():
    assert_uses(services.get_node_ip_address, "ray_constants.ENABLE_RAY_CLUSTER")
    assert RAY_ENVIRONMENT[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] == "0"


def test_worker_print_to_stdstream_prints_errors():
    assert_uses(worker.listen_error_messages, "print_to_stdstream(")


@pytest.mark.parametrize("is_leading", [True, False])
def test_workers_get_the_current_directory_only_if_it_leads_in_the_driver(monkeypatch, tmp_path, is_leading):
    from ray.core.generated.common_pb2 import JobConfig

    from searchlab.execution.ray.job_config import DriverPathJobConfig

    assert_uses(worker.connect, "job_config._py_driver_sys_path.extend(code_paths)", "job_config._serialize()")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", *sys.path] if is_leading else [*filter(None, sys.path), str(tmp_path)])
    serialized = DriverPathJobConfig(_py_driver_sys_path=[str(tmp_path)])._serialize()
    assert list(JobConfig.FromString(serialized).py_driver_sys_path) == [str(tmp_path)] * is_leading


# cluster.py and autoscaler.py. tests/cluster/test_autoscaling.py runs version 2 of the autoscaler.


def test_get_draining_nodes():
    assert not inspect.signature(ray._private.state.state.get_draining_nodes).parameters


def test_status_of_version_1_of_the_autoscaler():
    from ray.autoscaler._private.autoscaler import AutoscalerSummary
    from ray.autoscaler._private.monitor import Monitor

    assert_accepts(AutoscalerSummary, "active_nodes", "pending_nodes", "pending_launches")
    assert_uses(Monitor._run, 'status["autoscaler_report"] = asdict(', "DEBUG_AUTOSCALING_STATUS")
    assert_uses(Monitor.update_load_metrics, "format_readonly_node_type(node_id.hex())")


# tune_executor.py


def test_tune_controller_constructor_and_step():
    assert_accepts(TuneController, "search_alg", "scheduler", "callbacks", "storage", "reuse_actors")
    assert_accepts(TuneController.update_max_pending_trials, "max_pending_trials")
    assert_uses(TuneController.step, "self.is_finished()", "self.checkpoint()", "timeout=0.1")


def test_tune_controller_result_path():
    """The overrides in controller.py."""
    assert_uses(TuneController._actor_started, "self._schedule_trial_train(trial)", "self._actor_to_trial")
    assert_uses(TuneController._execute_action, "self._schedule_trial_train(trial)", "self.stop_trial(trial)")
    assert_uses(TuneController._schedule_trial_train, "on_error=self._trial_task_failure")
    assert_uses(TuneController._schedule_trial_stop, "self._trial_to_actor[trial]", ".clear_actor_task_futures(")
    assert_accepts(RayActorManager.schedule_actor_task, "tracked_actor", "method_name", "on_result", "on_error")
    assert_uses(RayActorManager.next, "_actor_task_events.get_futures()", "_actor_task_events.resolve_future(future)")


def test_tune_controller_class_cache():
    assert_uses(TuneController.__init__, "self._class_cache =")
    assert_uses(TuneController._schedule_trial_actor, "self._class_cache.get(trainable_cls)")


def test_tune_controller_task_path():
    assert_uses(TuneController._schedule_trial_actor, "self._actor_manager.add_actor(", "kwargs=trainable_kwargs")
    assert_uses(TuneController._maybe_reuse_cached_actor, "self._schedule_trial_reset(trial, trial.config,")
    assert_uses(TuneController._on_trial_reset, "self._resetting_trials.remove(trial)")
    assert list(inspect.signature(TuneController._schedule_trial_task).parameters)[2:4] == ["method_name", "args"]


def test_actor_manager_treats_a_kill_by_the_memory_monitor_as_an_actor_death():
    from ray.air.execution._internal.actor_manager import RayActorManager

    from searchlab.execution.ray.tune_executor import RAY_OOM_MESSAGE, handle_task_error

    assert_uses(TuneController.__init__, "self._actor_manager = RayActorManager(")
    assert_uses(
        RayActorManager._schedule_tracked_actor_task, "self._actor_task_failed(", "tracked_actor_task=", "exception="
    )
    assert RAY_OOM_MESSAGE.encode() in Path(services.RAYLET_EXECUTABLE).read_bytes()
    errors = []
    actor = SimpleNamespace(actor_id=0, _on_error=lambda actor, error: errors.append(str(error)))
    manager = SimpleNamespace(_failed_actor_ids=set(), _cleanup_actor=lambda tracked_actor: None)
    task = SimpleNamespace(_tracked_actor=actor, _on_error=None)
    handle_task_error(
        partial(RayActorManager._actor_task_failed, manager), task, ray.exceptions.OutOfMemoryError("low")
    )
    assert errors == ["low"]


def test_tune_controller_process_trial_failure_precedes_on_trial_error():
    assert_accepts(TuneController._process_trial_failure, "trial", "exception")
    assert_uses(TuneController._process_trial_failure, "self._scheduler_alg.on_trial_error(")


def test_tune_controller_maybe_cache_trial_actor():
    assert_uses(TuneController._schedule_trial_stop, "self._maybe_cache_trial_actor(trial)")


def test_tune_controller_update_trial_queue():
    assert_accepts(TuneController._update_trial_queue, "blocking", "timeout")
    assert_uses(TuneController._update_trial_queue, "self._search_alg.next_trial()")
    assert_uses(TuneController._maybe_update_trial_queue, "self._update_trial_queue(")


def test_search_algorithm_and_scheduler_hooks():
    assert_accepts(SearchAlgorithm.next_trial, "self")
    for name in ("on_trial_add", "on_trial_result", "on_trial_error", "choose_trial_to_run"):
        assert_accepts(getattr(FIFOScheduler, name), "tune_controller")
        assert_uses(TuneController, f"self._scheduler_alg.{name}(")
    assert len({TrialScheduler.CONTINUE, TrialScheduler.STOP, TrialScheduler.NOOP}) == 3


def test_experiment_and_trial():
    assert_accepts(Experiment, "name", "run", "storage_path")
    assert isinstance(Experiment.run_identifier, property)
    assert_uses(Experiment.__init__, "self.storage =")
    assert_accepts(Trial, "trainable_name", "config", "storage", "placement_group_factory", "trial_dirname_creator")


def test_trial_temporary_state_ray_actor():
    assert_uses(Trial.set_ray_actor, "self.temporary_state.ray_actor = ray_actor")


# worker.py


def test_methods_that_tune_calls_on_a_worker():
    assert_uses(TuneController._remove_actor, '"stop"')
    assert_uses(Trial.set_ray_actor, "ray_actor.get_auto_filled_metrics.remote(", "debug_metrics_only=")


def test_worker_does_not_import_tune():
    code = "import sys, searchlab.execution.ray.worker; sys.exit('ray.tune' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


# streaming.py


def test_generator_backpressure_option():
    def generate_items():
        yield 1

    task = ray.remote(generate_items)
    assert task.options(_generator_backpressure_num_objects=4).remote
    with pytest.raises(ValueError, match="_no_such_option"):
        task.options(_no_such_option=4)
