"""Print a Ray cluster's workers and requests as a line of JSON whenever they change."""

import json
import sys
import time

from ray._raylet import GcsClient
from ray.autoscaler.v2.sdk import get_cluster_resource_state, request_cluster_resources
from ray.autoscaler.v2.utils import is_head_node
from ray.core.generated.autoscaler_pb2 import DEAD


def read_state(client):
    state = get_cluster_resource_state(client)
    workers = [node for node in state.node_states if node.status != DEAD and not is_head_node(node)]
    constraints = [request for entry in state.cluster_resource_constraints for request in entry.resource_requests]
    return {
        "workers": {node.node_id.hex(): node.ray_node_type_name for node in workers},
        "requests": [dict(group.requests[0].resources_bundle) for group in state.pending_gang_resource_requests],
        "constraints": [dict(entry.request.resources_bundle) for entry in constraints],
    }


if __name__ == "__main__":
    # What another job's `request_resources` does.
    request_cluster_resources(sys.argv[1], [{"resources": {"other_job": 1}}])
    client = GcsClient(sys.argv[1])
    previous_state = None
    while True:
        state = read_state(client)
        if state != previous_state:
            print(json.dumps(state), flush=True)
        previous_state = state
        time.sleep(0.2)
