"""Encode videos on a Ray cluster. Nodes read the source files; weights and encoded rows are sent through Ray."""

import io
import os
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from searchlab.errors import Failure, UserError
from searchlab.execution.ray import connect_ray
from searchlab.video.ingest.encoders import Encoder
from searchlab.video.ingest.local_workers import EncodeSource, start_local_workers
from searchlab.video.ingest.names import format_names
from searchlab.video.ingest.sources import EncodedBatch, Source, encode_batches

if TYPE_CHECKING:
    from searchlab.execution.ray.cluster import NodeInfo

VIDEOS_PER_GPU = 4  # One decoder cannot saturate a GPU.


@contextmanager
def open_cluster_encoder(
    encoder: Encoder, sources: Sequence[Source], address: str, log: Callable[[str], None]
) -> Iterator[tuple[int, EncodeSource]]:
    """Yield the number of videos to encode concurrently, and a function that encodes one of them in a Ray task.

    Ray Jobs and KubeRay always set RAY_ADDRESS. If that cluster has no node for the videos, this machine encodes them.
    """
    with connect_ray(address):
        nodes = _list_nodes_with_access(sources, log)
        if nodes:
            with _open_node_encoder(encoder, sources, nodes, log) as workers:
                yield workers
            return
    problem = f"No node of the cluster that has CPUs can read {sources[0].path} and the other videos"
    if address != os.environ.get("RAY_ADDRESS"):
        raise UserError(
            f"{problem}. Mount them at the same path on the nodes, or leave out --address to encode on this machine."
        )
    log(f"{problem}, so this machine encodes them.")
    with start_local_workers(encoder, sources) as workers:
        yield workers


@contextmanager
def _open_node_encoder(
    encoder: Encoder, sources: Sequence[Source], nodes: list["NodeInfo"], log: Callable[[str], None]
) -> Iterator[tuple[int, EncodeSource]]:
    from searchlab.execution.ray.streaming import RemoteCallError, RemoteGenerator

    gpu_nodes = [node for node in nodes if node.resources.get("GPU") and encoder.weights]
    if gpu_nodes:
        slots = [min(node.resources["CPU"], VIDEOS_PER_GPU * node.resources["GPU"]) for node in gpu_nodes]
    else:
        slots = [node.resources["CPU"] for node in nodes]
    slot_count = sum(map(int, slots))
    gpu_fraction = 1 / VIDEOS_PER_GPU if gpu_nodes else 0
    generator = RemoteGenerator(_encode_video, _archive_weights(encoder.weights), gpu_nodes or nodes, gpu_fraction)

    def encode_remotely(source: Source) -> Iterator[EncodedBatch]:
        try:
            for batch in generator.stream_items(source, encoder, "cuda" if gpu_nodes else "cpu"):
                yield EncodedBatch(*map(np.array, batch))  # `np.array` copies out of Ray's object store
        except RemoteCallError as error:
            raise Failure(f"The cluster could not encode {source.path}: {error}") from None

    log(f"Encoding up to {slot_count} videos at once on the {'GPUs' if gpu_nodes else 'CPUs'} of the cluster.")
    with closing(generator):
        yield min(max(slot_count, 1), len(sources)), encode_remotely


def _list_nodes_with_access(sources: Sequence[Source], log: Callable[[str], None]) -> list["NodeInfo"]:
    """Return the nodes that have a CPU and can read every source, at the same path and with the same size."""
    from searchlab.execution.ray.cluster import list_live_nodes
    from searchlab.execution.ray.streaming import call_on_each_node

    paths = [str(source.path) for source in sources]

    def read_sizes() -> list[int | None]:  # Nested, so that it is pickled by value and the node imports no searchlab.
        return [(os.path.isdir(path) or os.path.getsize(path)) if os.access(path, os.R_OK) else None for path in paths]  # noqa: PTH112, PTH202

    nodes = [node for node in list_live_nodes() if node.resources.get("CPU", 0) >= 1 and not node.is_draining]
    sizes_by_node = call_on_each_node(read_sizes, nodes)
    expected_sizes = read_sizes()
    usable_nodes = [node for node, sizes in zip(nodes, sizes_by_node, strict=True) if sizes == expected_sizes]
    excluded_ips = [node.ip for node in nodes if node not in usable_nodes]
    if usable_nodes and excluded_ips:
        log(f"These nodes cannot read the videos at the same paths, and are excluded: {format_names(excluded_ips)}.")
    return usable_nodes


def _archive_weights(weights: Path | None) -> bytes:
    buffer = io.BytesIO()
    if weights:
        with tarfile.open(fileobj=buffer, mode="w", dereference=True) as archive:
            archive.add(weights, weights.name)
    return buffer.getvalue()


def _encode_video(weights_archive: bytes, source: Source, encoder: Encoder, device: str) -> Iterator[EncodedBatch]:
    with tempfile.TemporaryDirectory() as directory:
        if encoder.weights:
            with tarfile.open(fileobj=io.BytesIO(weights_archive)) as archive:
                archive.extractall(directory, filter="data")
            encoder = replace(encoder, weights=Path(directory, encoder.weights.name))
        # Not `yield from`: Ray advances a generator with `send`.
        for batch in encode_batches(source, encoder, encoder.load(device)):  # noqa: UP028
            yield batch
