"""Validate a head's address and token. Given a wrong one, Ray itself retries for minutes or aborts the process."""

import contextlib
import os
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from searchlab.errors import UserError

HANDSHAKE_TIMEOUT_SECONDS = 5.0
RETRY_INTERVAL_SECONDS = 0.5
GCS_TIMEOUT_SECONDS = 30
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0"
HTTP2_SETTINGS_FRAME_TYPE = b"\x04"
TOKEN_LOCATIONS = "in RAY_AUTH_TOKEN, in a file named by RAY_AUTH_TOKEN_PATH, or in ~/.ray/auth_token"


@dataclass(frozen=True)
class Head:
    address: str
    """IP:PORT."""
    local_ip: str
    """This machine's address on the route to the head."""

    def fetch_live_node_ids(self) -> set[str]:
        """Raise UserError if the head rejects this machine's token, or has another version of Python or Ray."""
        from ray._raylet import AuthenticationTokenLoader, GcsClient
        from ray.core.generated.gcs_pb2 import GcsNodeInfo
        from ray.exceptions import AuthenticationError

        is_auth_disabled = os.environ.get("RAY_AUTH_MODE", "").lower() == "disabled"
        if not is_auth_disabled:
            require_token()
        AuthenticationTokenLoader.instance().reset_cache()
        try:
            client = GcsClient(self.address)
            nodes = client.get_all_node_info(timeout=GCS_TIMEOUT_SECONDS, state_filter=GcsNodeInfo.ALIVE)
        except AuthenticationError:
            problem = (
                "requires a token. Unset RAY_AUTH_MODE, and put" if is_auth_disabled else "rejected the token. Put"
            )
            raise UserError(f"The Ray head at {self.address} {problem} the cluster's own {TOKEN_LOCATIONS}.") from None
        self._check_versions(client)
        return {node_id.hex() for node_id in nodes}

    def drain_node(self, node_id: str, timeout_seconds: float) -> bool:
        """Announce that the node ends within `timeout_seconds`. Return False if the head does not respond."""
        from ray._raylet import GcsClient
        from ray.core.generated.autoscaler_pb2 import DRAIN_NODE_REASON_PREEMPTION
        from ray.exceptions import RayError

        deadline_ms = int((time.time() + timeout_seconds) * 1000)
        try:
            _perform_handshake(_parse_address(self.address))  # GcsClient would retry.
            is_accepted, _ = GcsClient(self.address).drain_node(
                node_id, DRAIN_NODE_REASON_PREEMPTION, "SIGTERM", deadline_ms, timeout=HANDSHAKE_TIMEOUT_SECONDS
            )
        except (OSError, RayError):
            return False
        return bool(is_accepted)

    def _check_versions(self, client: Any) -> None:
        from ray._common.usage.usage_lib import get_cluster_metadata
        from ray._private.utils import check_version_info, compute_version_info

        metadata = get_cluster_metadata(client)
        try:
            if metadata:
                check_version_info(metadata, self.local_ip)
        except RuntimeError:
            ray_version, python_version = compute_version_info()
            raise UserError(
                f"The cluster at {self.address} has Python {metadata['python_version']} and Ray "
                f"{metadata['ray_version']}, but this machine has Python {python_version} and Ray {ray_version}. "
                "Install the same versions on every machine."
            ) from None


def find_head(address: str, *, timeout_seconds: float = 0, log: Callable[[str], None] = print) -> Head:
    """Connect to the head at `address`, retrying for up to `timeout_seconds` while it starts."""
    endpoint = _parse_address(address)
    deadline = time.monotonic() + timeout_seconds
    is_first_attempt = True
    while True:
        try:
            return _perform_handshake(endpoint)
        except OSError as error:
            if time.monotonic() >= deadline:
                raise UserError(
                    f"Cannot reach a Ray head at {address}: {error.strerror or error}. Check the address, and that "
                    "the head runs (`searchlab node --head`). Without --address and RAY_ADDRESS, searchlab starts "
                    "its own Ray."
                ) from None
        if is_first_attempt:
            log(f"Waiting up to {timeout_seconds:g} s for the head at {address}.")
        is_first_attempt = False
        time.sleep(RETRY_INTERVAL_SECONDS)


def require_token() -> None:
    if os.environ.get("RAY_AUTH_TOKEN", "").strip():
        return
    configured_path = os.environ.get("RAY_AUTH_TOKEN_PATH")
    path = Path(configured_path) if configured_path else Path.home() / ".ray" / "auth_token"
    try:
        problem = None if path.read_bytes().strip() else "it is empty"
    except OSError as error:
        problem = error.strerror
    if problem and configured_path:
        raise UserError(f"RAY_AUTH_TOKEN_PATH is {configured_path}, which holds no token: {problem}.")
    if problem:
        raise UserError(
            f"A cluster needs a token, the same on every machine: {TOKEN_LOCATIONS}. "
            "For a new cluster, `ray get-auth-token --generate` writes that file."
        )


def _perform_handshake(endpoint: tuple[str, int]) -> Head:
    """A gRPC server replies to the HTTP/2 preface with a SETTINGS frame, whose fourth byte is the frame type."""
    with socket.socket() as connection:
        connection.settimeout(HANDSHAKE_TIMEOUT_SECONDS)
        connection.connect(endpoint)
        connection.sendall(HTTP2_PREFACE)
        if connection.recv(4, socket.MSG_WAITALL)[3:] != HTTP2_SETTINGS_FRAME_TYPE:
            raise OSError("another program listens on that port; Ray's default is 6379")
        return Head("{}:{}".format(*connection.getpeername()), connection.getsockname()[0])


def _parse_address(address: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(f"//{address.strip()}")
        if parts.hostname and parts.port and not parts.path and parts.hostname.encode("idna"):
            return parts.hostname, parts.port
    raise UserError(
        f"{address!r} is not a Ray head's address. Write HOST:PORT, such as head:6379, with no ray:// or http://."
    )
