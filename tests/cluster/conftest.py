import shutil
from pathlib import Path

import pytest
from cluster.hosts import create_hosts, kill_processes, require_programs
from cluster.services import Cluster
from running import wait_until

pytest.register_assert_rewrite("cluster.assertions")


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    require_programs("docker-compose", "initdb", "ip", "nsenter", "unshare", "weed", "wget", root=True)
    with create_hosts() as (head, worker):
        services = Cluster(head, worker, tmp_path_factory.mktemp("cluster"))
        shutil.copytree(Path(__file__).with_name("project"), head.directory / "project")
        services.start_servers()
        for host in (head, worker):
            assert host.get_external_requests() == (0, []), "a server attempted an external request"
        yield services


@pytest.fixture
def cluster(shared_cluster, request):
    """Give each test its own home directories and Ray nodes. Fail it if a process attempts an external request."""
    hosts = (shared_cluster.head, shared_cluster.worker)
    shared_cluster.name = request.node.originalname[5:45]
    for host in hosts:
        shutil.rmtree(host.directory / "home")
        (host.directory / "home").mkdir()
    if shared_cluster.s3.returncode is not None:
        shared_cluster.start_s3()
    if shared_cluster.mlflow.returncode is not None:
        shared_cluster.start_mlflow()
        shared_cluster.wait_for_mlflow()
    shared_cluster.expected_requests = [host.get_external_requests() for host in hosts]
    yield shared_cluster

    def kill_remaining():
        servers = (shared_cluster.postgres, shared_cluster.s3, shared_cluster.mlflow)
        server_processes = {process for server in servers for process in server.list_processes()}
        remaining = (shared_cluster.head.list_processes() | shared_cluster.worker.list_processes()) - server_processes
        kill_processes(remaining)
        return not remaining

    wait_until(kill_remaining)
    assert [host.get_external_requests() for host in hosts] == shared_cluster.expected_requests
