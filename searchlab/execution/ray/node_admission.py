"""Which nodes may run a sweep's trials. No result from a node is recorded before it has passed `check_node`."""

import logging

from searchlab.errors import UserError
from searchlab.execution.node_checks import check_node, get_software_versions, write_probe
from searchlab.execution.ray.cluster import NodeCall, NodeInfo, NodeLostError, list_live_nodes
from searchlab.execution.resources import TrialResources
from searchlab.execution.worker_config import WorkerConfig

logger = logging.getLogger("searchlab")


class NodeAdmission:
    """Every method raises UserError if a node fails its check, including a node that joins later."""

    def __init__(self, config: WorkerConfig, resources: TrialResources, *, is_local: bool) -> None:
        self._config = config
        self._resources = resources
        self._admitted_ids = {node.id for node in list_live_nodes()} if is_local else set()
        self._pending_checks: dict[str, NodeCall] = {}
        self._had_no_nodes = False
        if not is_local:
            self._versions = get_software_versions()
            # The probe remains for nodes that join later, and is deleted with the sweep's orphans.
            self._probe_key = write_probe(config.storage)
            self.admit_live_nodes()

    def count_slots(self, resources: TrialResources, nodes: list[NodeInfo]) -> int:
        """Return how many trials can run concurrently on the admitted nodes, and start checking new nodes."""
        self._check_nodes(nodes, blocking=False)
        slot_count = sum(node.count_slots(resources) for node in nodes if node.id in self._admitted_ids)
        has_no_nodes = not slot_count and not self._pending_checks
        if has_no_nodes and not self._had_no_nodes:
            logger.warning("No node that can run a trial is left. Waiting for one to join.")
        self._had_no_nodes = has_no_nodes
        return slot_count

    def admit_node(self, node_id: str) -> bool:
        """Wait for the node's check, since Ray can use a node as soon as it joins. Return False if it left first."""
        if node_id not in self._admitted_ids:
            self.admit_live_nodes()
        return node_id in self._admitted_ids

    def admit_live_nodes(self) -> None:
        self._check_nodes(list_live_nodes(), blocking=True)

    def _check_nodes(self, nodes: list[NodeInfo], *, blocking: bool) -> None:
        for node in nodes:
            is_new = node.id not in self._admitted_ids and node.id not in self._pending_checks
            if is_new and node.count_slots(self._resources):
                self._pending_checks[node.id] = NodeCall(
                    node, check_node, self._config, self._probe_key, self._versions, node.resources.get("GPU", 0)
                )
        errors = []
        for call in [call for call in self._pending_checks.values() if blocking or call.is_done()]:
            del self._pending_checks[call.node.id]
            try:
                for warning in call.get_result():
                    logger.warning("%s %s", call.node, warning)
                self._admitted_ids.add(call.node.id)
            except UserError as error:
                errors.append(str(error))
            except NodeLostError:
                pass
        if errors:
            raise UserError("\n".join(errors))
