"""The services of infra/compose.yaml, run on two test hosts with that file's own commands and environment."""

import base64
import contextlib
import json
import subprocess
import time
from http.client import HTTPConnection
from pathlib import Path

from cluster.hosts import HEAD_IP, PATH
from ruamel.yaml import YAML

from searchlab.study.header import HEADER_FILE
from searchlab.study.sweep import Sweep

INFRA = Path(__file__).parent.parent.parent / "infra"
ADDRESS = "head:6379"
STORAGE = "s3://searchlab/tests"
# Ray then detects a dead node in about 2 s, not 20.
FAST_HEALTH_CHECKS = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "400"}
# With these, and a ray_bootstrap_config.yaml in HOME, Ray's own commands make no external request.
PLAIN_RAY_ENVIRONMENT = {"RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
RAY_CLUSTER, *KUBERNETES_RESOURCES = YAML(typ="safe").load_all(INFRA / "kuberay.yaml")
PODS = {
    group["template"]["spec"]["containers"][0]["name"]: group["template"]
    for group in (RAY_CLUSTER["spec"]["headGroupSpec"], *RAY_CLUSTER["spec"]["workerGroupSpecs"])
}


def read_pod_environment(name):
    """Return the variables that infra/kuberay.yaml sets itself, not from its Secret."""
    return {entry["name"]: entry["value"] for entry in PODS[name]["spec"]["containers"][0]["env"] if "value" in entry}


def run_compose_config(directory, *, secrets=True):
    (directory / "secrets").touch()
    if secrets:
        subprocess.run([INFRA / "make-secrets.sh", directory / "secrets"], check=True)
    command = ["docker-compose", "--env-file", directory / "secrets", "--file", INFRA / "compose.yaml"]
    return subprocess.run([*command, "config", "--format=json"], capture_output=True, text=True, env={"PATH": PATH})


class Cluster:
    def __init__(self, head, worker, directory):
        self.head = head
        self.worker = worker
        self.services = json.loads(run_compose_config(directory).stdout)["services"]
        self.secrets = [line.partition("=")[2] for line in (directory / "secrets").read_text().split()]
        self.name = None
        self.postgres = self.s3 = self.mlflow = None

    def start_servers(self):
        settings = self.services["postgres"]["environment"]
        (self.head.directory / "password").write_text(settings["POSTGRES_PASSWORD"])
        user = settings["POSTGRES_USER"]
        data = self.head.mount_point / "t" / "postgres"
        self.postgres = self.head.start_process(
            *("setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups", "sh", "-ec"),
            f"initdb --no-sync -D {data} -U {user} --pwfile=password --auth=scram-sha-256"
            f"; echo 'host all all all scram-sha-256' >>{data}/pg_hba.conf"
            f"; echo 'create database {user}' | postgres --single -D {data} postgres"
            f"; exec postgres -D {data} -h '*' -k '' -F",
        )
        self._wait_for_health("postgres", self.postgres)
        self.start_mlflow()
        self.start_s3()
        self.start_service("bucket").wait()
        self._wait_for_health("mlflow", self.mlflow)

    def start_s3(self):
        (self.head.directory / "s3").mkdir(exist_ok=True)
        # Its components communicate through sockets with fixed names in /tmp, so it needs its own, as in a container.
        private_tmp = ["unshare", "--mount", "sh", "-c", 'mount --bind s3 /tmp && cd /tmp && exec "$@"', "sh"]
        self.s3 = self.start_service("s3", env={"TMPDIR": None}, prefix=private_tmp)
        self._wait_for_health("s3", self.s3)

    def start_service(self, name, *options, env=None, prefix=()):
        service = self.services[name]
        host = self.worker if name == "worker" else self.head
        command = [*prefix, *(service.get("entrypoint") or []), *service["command"], *options]
        return host.start_process(*command, env=service["environment"] | (env or {}))

    def start_mlflow(self):
        self.mlflow = self.start_service("mlflow")

    def wait_for_mlflow(self, process=None, **options):
        def query_server():
            with contextlib.suppress(OSError):
                return self.call_api("experiments/search", max_results=1, **options)

        (process or self.mlflow).wait_until(query_server)

    def start_head(self, *options, env=None):
        return self.start_service("head", *options, env=FAST_HEALTH_CHECKS | (env or {})).wait_for_message("is up")

    def start_worker(self, *options, env=None):
        return self.start_service("worker", *options, env=env).wait_for_message("Joined")

    def start_plain_ray(self, *options, command=("ray",), env=None):
        """Start a head with one CPU by `ray start`, and return it with its environment."""
        (self.head.directory / "home/ray_bootstrap_config.yaml").write_text("{}")
        environment = self.services["head"]["environment"] | PLAIN_RAY_ENVIRONMENT | (env or {})
        options += ("--head", "--block", "--disable-usage-stats", "--num-cpus=1", f"--node-ip-address={HEAD_IP}")
        process = self.head.start_process(*command, "start", *options, env=environment | {"PYTHONUNBUFFERED": "1"})
        process.wait_until(lambda: "Ray runtime started" in process.stdout)
        return process, environment

    def start_cli(self, *arguments, env=None, host=None):
        """Start the equivalent of `docker compose exec head searchlab ...`."""
        settings = self.services["head"]["environment"] | (env or {})
        return (host or self.head).start_process("searchlab", *arguments, env=settings)

    def start_sweep(self, *arguments, storage=STORAGE, **options):
        """Sweep project/walk.yaml, under the test's own name."""
        storage_options = ["--storage", storage] if storage else []
        return self.start_cli(
            "sweep", "project/walk.yaml", "--name", self.name, *storage_options, *arguments, **options
        )

    def block_trials(self):
        """Make every trial wait in its fourth epoch, until `unblock_trials`."""
        for host in (self.head, self.worker):
            (host.directory / "home/blocked").touch()

    def unblock_trials(self):
        for host in (self.head, self.worker):
            (host.directory / "home/blocked").unlink(missing_ok=True)

    def read_events(self):
        """Return the events that trials logged on either host, as (kind, x, epoch, time)."""
        files = [host.directory / "home/events" for host in (self.head, self.worker)]
        lines = [line.split() for file in files if file.exists() for line in file.read_text().splitlines()]
        return [(kind, float(x), int(epoch), float(timestamp)) for kind, x, epoch, timestamp in lines]

    def list_trials(self):
        sweep = self.open_sweep()
        return sweep.trials if sweep else []

    def open_sweep(self, host=None):
        """Return the test's sweep, or None if it has not started."""
        path = (host or self.head).directory / "home/.searchlab/sweeps" / self.name
        return Sweep(path) if (path / HEADER_FILE).exists() else None

    def call_api(self, path, method="POST", *, port=5000, credentials=None, **body):
        with self.head.enter_network(), contextlib.closing(HTTPConnection(HEAD_IP, port, timeout=60)) as server:
            headers = {"Host": f"mlflow:{port}", "Content-Type": "application/json"}
            if credentials:
                headers["Authorization"] = f"Basic {base64.b64encode(credentials.encode()).decode()}"
            server.request(method, f"/api/2.0/mlflow/{path}", json.dumps(body) if body else None, headers)
            response = server.getresponse()
            assert response.status == 200, response.read()
            return json.load(response)

    def list_runs(self, sweep_name):
        """Return MLflow's active runs of the sweep's experiment, whatever their tags."""
        experiment = self.call_api(f"experiments/get-by-name?experiment_name={sweep_name}", "GET")["experiment"]
        return self.call_api("runs/search", experiment_ids=[experiment["experiment_id"]], max_results=1000)["runs"]

    def get_metric_history(self, run_id, metric):
        points = self.call_api(f"metrics/get-history?run_id={run_id}&metric_key={metric}&max_results=1000", "GET")
        return sorted((point["step"], point["value"]) for point in points.get("metrics", []))

    def _wait_for_health(self, name, process):
        def is_healthy():
            check = self.head.start_process(*self.services[name]["healthcheck"]["test"][1:])
            while check.returncode is None:
                time.sleep(0.05)
            if check.returncode:
                time.sleep(0.5)
            return check.returncode == 0

        process.wait_until(is_healthy)
