"""Encode videos on this machine. Decoders and torch release the GIL, so threads keep every core and GPU busy."""

import os
import queue
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from searchlab.cpus import count_cpus
from searchlab.video.ingest.encoders import EncodeFunction, Encoder
from searchlab.video.ingest.sources import EncodedBatch, Source, encode_batches

EncodeSource = Callable[[Source], Iterator[EncodedBatch]]
THREADS_PER_GPU = 2  # One prepares its batch while the other waits for the GPU.


@contextmanager
def start_local_workers(encoder: Encoder, sources: Sequence[Source]) -> Iterator[tuple[int, EncodeSource]]:
    """Yield the number of videos to encode concurrently, and a function that yields one source's encoded batches."""
    core_count = _count_cores()
    worker_count = min(core_count, len(sources))
    if encoder.weights is None:
        yield worker_count, lambda source: encode_batches(source, encoder, encoder.load())
        return

    import torch

    previous_thread_count = torch.get_num_threads()
    gpu_count = min(worker_count, torch.cuda.device_count()) if torch.cuda.is_available() else 0
    torch.set_num_threads(1 if gpu_count else core_count // worker_count)
    try:
        if gpu_count:
            functions = [encoder.load(f"cuda:{index}") for index in range(gpu_count)]
            with start_encoder_threads(encoder, functions * THREADS_PER_GPU) as encode_source:
                yield worker_count, encode_source
        else:
            encode = encoder.load("cpu")
            yield worker_count, lambda source: encode_batches(source, encoder, encode)
    finally:
        torch.set_num_threads(previous_thread_count)


@contextmanager
def start_encoder_threads(encoder: Encoder, functions: Sequence[EncodeFunction]) -> Iterator[EncodeSource]:
    """Run `functions` in threads of their own, so that each caller decodes a batch while its last one is encoded."""
    idle_functions: queue.SimpleQueue[EncodeFunction] = queue.SimpleQueue()
    for function in functions:
        idle_functions.put(function)

    def encode_batch(batch: EncodedBatch) -> EncodedBatch:
        encode = idle_functions.get()
        try:
            return batch._replace(rows=encode(batch.rows))
        finally:
            idle_functions.put(encode)

    def encode_source(source: Source) -> Iterator[EncodedBatch]:
        pending: deque[Future[EncodedBatch]] = deque()
        for batch in encode_batches(source, encoder, np.asarray):
            pending.append(pool.submit(encode_batch, batch))
            if len(pending) > 1:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)

    with ThreadPoolExecutor(len(functions)) as pool:
        yield encode_source


def _count_cores() -> int:
    """Return the number of cores that this process may use, at most OMP_NUM_THREADS."""
    core_count = count_cpus()
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(core_count, int(limit))) if limit.isdecimal() else core_count
