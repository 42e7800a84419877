"""Run one of MLflow's servers on loopback."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import urllib.request

import pandas as pd
from running import wait_until

LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextlib.contextmanager
def run_mlflow_server(*args, cwd, **variables):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | variables
    env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), env["PATH"]])  # noqa: PTH120
    command = [sys.executable, "-m", "mlflow", *args, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    process = subprocess.Popen(command, cwd=cwd, env=env, start_new_session=True)

    def is_healthy():
        assert process.poll() is None
        with contextlib.suppress(OSError):
            return LOOPBACK.open(f"http://127.0.0.1:{port}/health", timeout=5)

    try:
        wait_until(is_healthy, 300)
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def configure_authentication(directory, password):
    """Return the variables for `--app-name basic-auth`, which runs in `directory` and has the user `admin`."""
    (directory / "auth.ini").write_text(
        "[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///auth.db\nadmin_username = admin\n"
        "auth_cache_ttl_seconds = 600\n"  # otherwise every request hashes the password
    )
    return {
        "MLFLOW_AUTH_CONFIG_PATH": "auth.ini",
        "MLFLOW_AUTH_ADMIN_PASSWORD": password,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": "a key for tests",
    }


def post_request(server_uri, body, content_type="application/json"):
    """Return a served model's predictions. `body` is text, or a document to send as JSON."""
    text = body if isinstance(body, str) else json.dumps(body)
    request = urllib.request.Request(f"{server_uri}/invocations", text.encode(), {"Content-Type": content_type})
    return pd.DataFrame(json.load(LOOPBACK.open(request, timeout=120))["predictions"])
