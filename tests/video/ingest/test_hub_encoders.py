import json
import pickle
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import torch
from hub_models import FIRST_REVISION, TINY_DINOV2, TINY_TIMM, create_snapshot, hub_cache  # noqa: F401
from media import get_videos, ingest_dataset
from PIL import Image
from safetensors.torch import load_file, save_file

from searchlab.errors import UserError
from searchlab.video.ingest import build_dataset, create_encoder, create_pixel_encoder, plan_dataset
from searchlab.video.ingest.images import FrameDirectory
from searchlab.video.ingest.remote import _archive_weights, _encode_video

pytestmark = pytest.mark.usefixtures("hub_cache")


def compute_timm_features(directory, image):
    import timm

    network = timm.create_model(f"local-dir:{directory}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    return network.forward_head(network.forward_features(transform(image)[None]), pre_logits=True)[0]


def compute_dinov2_features(directory, image):
    from transformers import AutoImageProcessor, AutoModel

    inputs = AutoImageProcessor.from_pretrained(directory)(image, return_tensors="pt")
    tokens = AutoModel.from_pretrained(directory)(**inputs).last_hidden_state[0]
    return torch.cat([tokens[0], tokens[1:].mean(0)])


@pytest.mark.parametrize(
    ("name", "compute_features"), [(TINY_TIMM, compute_timm_features), (TINY_DINOV2, compute_dinov2_features)]
)
def test_features_equal_those_of_the_models_own_library(tmp_path, name, compute_features):
    encoder = create_encoder(name)
    directory = tmp_path / "frames/v"
    directory.mkdir(parents=True)
    rng = np.random.default_rng(0)
    images = [Image.fromarray(rng.integers(0, 256, (48, width, 3), np.uint8)) for width in (48, 85)]
    for index, image in enumerate(images):
        image.save(directory / f"{index}.png")
    with torch.no_grad():
        expected = np.stack([compute_features(encoder.weights, image) for image in images])
    assert np.abs(expected[0] - expected[1]).max() > 0.01

    dataset = ingest_dataset("frames", directory, encoder=encoder)
    assert np.allclose(get_videos(dataset)["v"].inputs, expected, atol=1e-4)
    description = dataset.description
    assert (description.encoder.name, description.encoder_digest) == (name, encoder.digest)
    assert description.provenance["encoder_revision"] == FIRST_REVISION
    pixels = ingest_dataset("frames", directory, "pixels", create_pixel_encoder(48))
    encoded = build_dataset("encoded", plan_dataset(pixels, encoder))
    assert np.allclose(get_videos(encoded)["v"].inputs[0], expected[0], atol=1e-4)

    task = pickle.dumps((_archive_weights(encoder.weights), FrameDirectory(directory, None, None), encoder, "cpu"))
    shutil.rmtree(encoder.weights)  # A cluster's node has only what the task carries.
    assert np.allclose(next(_encode_video(*pickle.loads(task))).rows, expected, atol=1e-4)


def test_unusable_models_are_rejected(hub_cache):  # noqa: F811
    (create_snapshot(hub_cache, "lab/text") / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(UserError, match=r"lab/text is not an image encoder .* 'bert'"):
        create_encoder("lab/text")
    with pytest.raises(UserError, match="Without network access, run `hf download lab/absent`"):
        create_encoder("lab/absent")
    weights_path = create_encoder(TINY_DINOV2).weights / "model.safetensors"
    weights = {name: weight.clone() for name, weight in load_file(weights_path).items() if name != "layernorm.bias"}
    save_file(weights, weights_path)
    with pytest.raises(UserError, match=r"weights lack layernorm\.bias"):
        create_encoder(TINY_DINOV2)


@pytest.mark.parametrize(
    ("name", "error_code", "message"),
    [
        ("lab/absent", "RepoNotFound", "Hugging Face has no model lab/absent"),
        (f"{TINY_TIMM}@v9", "RevisionNotFound", "has no revision v9"),
        ("lab/pickled", "EntryNotFound", r"has no model\.safetensors"),
    ],
)
def test_hub_errors_name_their_cause(hub_cache, monkeypatch, name, error_code, message):  # noqa: F811
    class NotFoundHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(404)
            self.send_header("X-Error-Code", error_code)
            self.end_headers()

    (create_snapshot(hub_cache, "lab/pickled") / "config.json").write_text(json.dumps({"architecture": "resnet18"}))
    with HTTPServer(("127.0.0.1", 0), NotFoundHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", url)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 30)
        with pytest.raises(UserError, match=message):
            create_encoder(name)
        server.shutdown()
