"""The stock stack, as Ray's docs show it: Tuner + OptunaSearch + ASHAScheduler + MLflowLoggerCallback.

Only privacy settings differ: Ray listens on loopback and reports nothing, and MLflow's telemetry is off. Its
trials save no checkpoints, and map their data from the store. `benchmarks.stacks` runs this in a process of its own.
"""

import json
import os
import sys
import time
from pathlib import Path
from pkgutil import resolve_name


def create_domain(tune, param):
    if not isinstance(param, dict):
        return param
    if "choices" in param:
        return tune.choice(param["choices"])
    if isinstance(param["low"], int):
        return tune.randint(param["low"], param["high"] + 1)
    return (tune.loguniform if param.get("log") else tune.uniform)(param["low"], param["high"])


def run_search(space, directory, reuse_actors):
    """`space` has a space file's keys, and whole configurations in `start`. Return the fields of every `Report`."""
    (directory / "ray_bootstrap_config.yaml").write_text("{}")  # without it, Ray requests cloud metadata addresses
    os.environ.update(
        HOME=str(directory),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
        MLFLOW_DISABLE_TELEMETRY="true",
    )
    import ray
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    reports = []
    gpu_fraction = space.get("resources", {}).get("gpu", 0)
    resources = {"cpu": 1, "gpu": 0 if gpu_fraction == "auto" else gpu_fraction}

    class ReportRecorder(tune.Callback):
        def on_trial_result(self, iteration, trials, trial, result, **info):
            value = result[space["metric"]]
            reports.append((time.time(), value, trial.trial_id, result["training_iteration"], trial.config))

    def run_trial(params):
        from searchlab.store import Store
        from searchlab.trainable import Context

        trainable_class = resolve_name(space["trainable"])
        data = Store().open(space["data"]).for_trials() if "data" in space else None
        config = trainable_class.Config(
            **{"lambda_" if name == "lambda" else name: value for name, value in params.items()}
        )
        trainable = trainable_class(config, Context(data, "cuda" if resources["gpu"] else "cpu", space["seed"]))
        for _ in range(space["epochs"]):
            tune.report(trainable.step())

    ray.init(address="local", include_dashboard=False)
    try:
        totals = ray.cluster_resources()
        slot_count = min(int(totals[name.upper()] / amount) for name, amount in resources.items() if amount)
        results = tune.Tuner(
            tune.with_resources(run_trial, resources),
            param_space={name: create_domain(tune, param) for name, param in space["params"].items()},
            tune_config=tune.TuneConfig(
                metric=space["metric"],
                mode=space["mode"],
                num_samples=space["trials"],
                search_alg=OptunaSearch(seed=space["seed"], points_to_evaluate=space.get("start")),
                scheduler=ASHAScheduler(max_t=space["epochs"], grace_period=space.get("asha", {}).get("grace", 1)),
                max_concurrent_trials=slot_count,
                reuse_actors=reuse_actors,
            ),
            run_config=tune.RunConfig(
                storage_path=str(directory / "results"),
                verbose=0,
                callbacks=[
                    ReportRecorder(),
                    MLflowLoggerCallback(f"sqlite:///{directory}/mlflow.db", experiment_name="stock"),
                ],
            ),
        ).fit()
    finally:
        ray.shutdown()
    if results.errors:
        raise results.errors[0]
    return reports


if __name__ == "__main__":
    reports = run_search(json.loads(Path("space.yaml").read_text()), Path.cwd(), "--reuse-actors" in sys.argv)
    Path("reports.json").write_text(json.dumps(reports))
