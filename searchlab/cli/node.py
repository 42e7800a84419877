"""The `node` command."""

from typing import Annotated

import typer

from searchlab.cli.output import print_message
from searchlab.errors import UserError


def start_node(
    head: Annotated[bool, typer.Option("--head", help="Start a new cluster.")] = False,
    address: Annotated[str | None, typer.Option(help="Join the cluster whose head is at HOST:PORT.")] = None,
    ip: Annotated[
        str | None, typer.Option(help="The address at which other nodes reach this machine.", show_default="detected")
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on which a new head listens.")] = 6379,
    cpus: Annotated[int | None, typer.Option(min=0, help="CPUs that trials may use.", show_default="all")] = None,
    gpus: Annotated[int | None, typer.Option(min=0, help="GPUs that trials may use.", show_default="all")] = None,
    wait: Annotated[float, typer.Option(min=0, help="Seconds to wait for the head to start.")] = 120,
) -> None:
    """Make this machine a node of a cluster, until Ctrl-C or SIGTERM."""
    from searchlab.execution.ray.node import run_node

    if head == bool(address):
        raise UserError("Give either --head, to start a cluster, or --address HOST:PORT, to join one.")
    run_node(address, ip=ip, port=port, cpus=cpus, gpus=gpus, head_timeout_seconds=wait, log=print_message)
