"""The pipeline between the decoders and a GPU's encoder threads."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from searchlab.video.ingest.encoders import create_pixel_encoder
from searchlab.video.ingest.local_workers import start_encoder_threads
from searchlab.video.ingest.sources import BATCH_ROWS

FRAME_COUNT = 2 * BATCH_ROWS + 5


def test_decoding_continues_during_encoding_and_rows_keep_their_order():
    has_encoded_second_batch = threading.Event()

    def encode_frames(frames):
        if frames[0, 0, 0, 0] == 0:
            assert has_encoded_second_batch.wait(60)
        has_encoded_second_batch.set()
        return frames[:, 0, 0, 0]

    source = SimpleNamespace(iter_images=lambda: (Image.new("RGB", (8, 8), index) for index in range(FRAME_COUNT)))
    with start_encoder_threads(create_pixel_encoder(8), [encode_frames] * 2) as encode_source:
        assert np.concatenate([batch.rows for batch in encode_source(source)]).tolist() == list(range(FRAME_COUNT))
    with start_encoder_threads(create_pixel_encoder(8), [np.linalg.inv]) as encode_source:  # noqa: SIM117
        with pytest.raises(np.linalg.LinAlgError):
            list(encode_source(source))
