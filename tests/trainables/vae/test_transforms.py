from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import uniform_filter

from searchlab.trainable import Context
from searchlab.trainables.vae import Vae, baseline, transforms
from searchlab.trainables.vae.kernels.upsample import unpack_blocks

CONFIG = Vae.Config(view="texture", latent=4, channels=4, wide=32, narrow=16, lambda_=0.01)


def test_texture_view_is_block_colour_and_contrast(frames):
    extremes = 255 * np.random.default_rng(0).integers(2, size=(2, 64, 64, 3), dtype=np.uint8)
    pixels = np.concatenate([frames.val[0].inputs[:40], extremes])
    x = pixels / 255
    planes = np.concatenate([x, abs(x - uniform_filter(x, (1, 3, 3, 1), mode="nearest"))], axis=3)
    expected = planes.reshape(-1, 16, 4, 16, 4, 6).mean((2, 4))
    expected[..., 3:] = (3 * np.sqrt(expected[..., 3:])).clip(max=1)
    np.testing.assert_allclose(transforms.apply_view(pixels, "texture"), 255 * expected, atol=0.501)


@pytest.mark.parametrize("view", transforms.VIEW_SHAPES)
def test_reconstruction_error_is_relative_to_original_frames(frames, view, tmp_path):
    vae = Vae(replace(CONFIG, view=view), Context(frames))
    pixels = frames.val[0].inputs
    error = vae.step()["val/reconstruction_error"]
    vae.export(tmp_path)
    model = Vae.Model(tmp_path)
    with torch.no_grad():
        decoded = unpack_blocks(model.network.decode_latents(torch.from_numpy(model.encode(pixels))))[..., :3].numpy()
    upsampled = decoded.repeat(64 // decoded.shape[1], 1).repeat(64 // decoded.shape[1], 2)
    assert error == pytest.approx(((upsampled - pixels / 255) ** 2).mean(), rel=1e-3)
    assert model.encode(pixels[:0]).shape == (0, 4)


def test_pca_baseline_uses_view_with_highest_ap(frames):
    pca = baseline.fit_pca(frames.train, CONFIG, 0)
    single_view_aps = {baseline.rank_by_pca({view: pca[view]}, frames.val).ap for view in transforms.VIEW_SHAPES}
    assert len(single_view_aps) == 2
    assert baseline.rank_by_pca(pca, frames.val).ap == max(single_view_aps)


def test_preloading_frames_does_not_change_results(frames, monkeypatch):
    on_demand = Vae(CONFIG, Context(frames))
    monkeypatch.setattr("searchlab.trainables.vae.frames._get_preload_limit_bytes", lambda _: 1e9)
    preloaded = Vae(CONFIG, Context(frames))
    assert on_demand.frames.preloaded is None
    assert preloaded.frames.preloaded is not None
    assert preloaded.step() == on_demand.step()
