"""Ask Ray's autoscaler for nodes.

A request is a pending placement group. Unlike `request_resources`, which holds one value for the whole cluster, it adds
to other jobs' requests, and Ray removes it when the driver ends or is killed.
"""

import json
import logging
import time
from dataclasses import dataclass

from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray.autoscaler._private.util import format_readonly_node_type
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
from ray.experimental.internal_kv import internal_kv_get_gcs_client
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from searchlab.execution.ray.cluster import NODE_ID_LABEL, NodeInfo, list_live_nodes
from searchlab.execution.resources import TrialResources

MIN_GROWTH_SLOTS = 8
"""A sweep requests at most this many slots, or as many as it has, so that a short sweep does not launch every node."""
LAUNCH_TIMEOUT_SECONDS = 30.0
"""An autoscaler that launches no node for this long is taken to have none. It runs every 5 s by default."""
POLL_INTERVAL_SECONDS = 0.5

logger = logging.getLogger("searchlab")


@dataclass(frozen=True)
class AutoscalerStatus:
    is_launching: bool
    infeasible_requests: tuple[str, ...] = ()
    """Descriptions that contain a placement group's ID. Only version 2 of the autoscaler reports them."""


def fetch_autoscaler_status() -> AutoscalerStatus | None:
    """Return None if the cluster has no autoscaler."""
    client = internal_kv_get_gcs_client()
    if is_autoscaler_v2(fetch_from_server=True):
        state = GetClusterStatusReply.FromString(client.get_cluster_status()).autoscaling_state
        return AutoscalerStatus(
            bool(state.pending_instance_requests or state.pending_instances),
            tuple(request.details for request in state.infeasible_gang_resource_requests),
        )
    report = json.loads(client.internal_kv_get(DEBUG_AUTOSCALING_STATUS.encode(), None) or "{}").get(
        "autoscaler_report"
    )
    # Without an autoscaling config, `ray start` runs an autoscaler that only reports, with one node type per node.
    read_only_types = {format_readonly_node_type(node.id) for node in list_live_nodes()}
    if not report or not read_only_types.isdisjoint(report["active_nodes"]):
        return None
    return AutoscalerStatus(bool(report["pending_launches"] or report["pending_nodes"]))


class NodeRequests:
    """A request excludes the nodes that exist, so it never competes with a trial or another job for them."""

    def __init__(self) -> None:
        self._groups: list[PlacementGroup] = []
        self._placement: tuple[TrialResources, list[str]] | None = None

    def update_requests(self, resources: TrialResources, task_count: float, nodes: list[NodeInfo]) -> None:
        """Request the slots that `nodes` lack for `task_count` concurrent tasks."""
        slot_count = sum(node.count_slots(resources) for node in nodes)
        request_count = int(max(0, min(task_count - slot_count, max(slot_count, MIN_GROWTH_SLOTS))))
        node_ids = sorted(node.id for node in nodes)
        if self._placement != (resources, node_ids):  # The old requests would occupy a new node.
            self._placement = (resources, node_ids)
            self._remove_requests(0)
        self._remove_requests(request_count)
        bundle = {"CPU": resources.cpu, "GPU": resources.gpu}
        selector = {NODE_ID_LABEL: f"!in({','.join(node_ids)})"}
        while len(self._groups) < request_count:
            self._groups.append(placement_group([bundle], bundle_label_selector=[selector]))

    def wait_for_node(self, resources: TrialResources) -> bool:
        """Return True once a node fits a trial with `resources`, or False if the autoscaler adds none."""
        deadline = None
        while True:
            nodes = list_live_nodes()
            self.update_requests(resources, 1, nodes)
            if not self._groups:
                return True
            if deadline is None:
                logger.warning("Asking Ray's autoscaler for a node with %s.", resources)
            status = fetch_autoscaler_status()
            if deadline is None or (status and status.is_launching):
                deadline = time.monotonic() + LAUNCH_TIMEOUT_SECONDS
            group_id = self._groups[0].id.hex()
            if time.monotonic() > deadline or (status and group_id in "".join(status.infeasible_requests)):
                logger.warning("The autoscaler adds no such node: it has no such node type, or is at its limit.")
                self._remove_requests(0)
                return False
            time.sleep(POLL_INTERVAL_SECONDS)

    def _remove_requests(self, remaining_count: int) -> None:
        while len(self._groups) > remaining_count:
            remove_placement_group(self._groups.pop())
