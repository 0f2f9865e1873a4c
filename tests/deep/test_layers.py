"""The optimised layers of the networks, compared with reference implementations."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from torch.testing import assert_close

from ulmus.deep import GatedFusion, PatchTST, XPatch
from ulmus.deep.dlinear import compute_moving_average
from ulmus.deep.layers import Patcher
from ulmus.deep.patchtst import EncoderLayer
from ulmus.deep.timesnet import Inception
from ulmus.deep.xpatch import make_ema_matrix
from ulmus.messages import InputError


def make_noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@given(st.integers(2, 40), st.integers(1, 30))
def test_moving_average_pads_with_edge_values(length, size):
    x = make_noise(2, 1, length)
    indices = torch.arange(length)[:, None] + torch.arange(size) - size // 2
    assert_close(compute_moving_average(x, size), x[..., indices.clamp(0, length - 1)].mean(-1))


@pytest.mark.parametrize("smoothing", [0.05, 0.3, 1.0])
def test_ema_matrix_matches_pandas(smoothing):
    x = make_noise(300)
    expected = pd.Series(x.numpy()).ewm(alpha=smoothing, adjust=False).mean()
    np.testing.assert_allclose(x @ make_ema_matrix(300, smoothing), expected, atol=1e-6)


@given(st.integers(2, 40), st.integers(1, 20), st.integers(1, 20))
def test_patches_cover_whole_window(lookback, length, stride):
    patcher = Patcher.from_lookback(lookback, length, stride)
    patches = patcher(torch.arange(float(lookback))[None, None])[0, 0]
    assert patches.shape == (patcher.n_patches, patcher.length)
    assert patches.unique().tolist() == list(range(lookback))


@given(st.integers(1, 9), st.integers(1, 9))
def test_inception_equals_mean_of_convolutions(height, width):
    inception = Inception(2, 3, n_kernels=4)
    image = make_noise(2, 2, height, width)
    outputs = [functional.conv2d(image, kernel, padding="same") for kernel in inception.kernels]
    assert_close(inception(image), torch.stack(outputs).mean(0))


def test_encoder_layer_adds_previous_attention_scores():
    layer = EncoderLayer(PatchTST()).eval()
    tokens = make_noise(3, 5, 16)
    previous_scores = make_noise(3, 4, 5, 5)
    attention = torch.nn.MultiheadAttention(16, 4, batch_first=True)
    attention.in_proj_weight, attention.in_proj_bias = layer.queries_keys_values.parameters()
    attention.out_proj = layer.output[0]
    attended = attention(tokens, tokens, tokens, attn_mask=previous_scores.flatten(0, 1))[0]
    hidden = layer.attention_norm((tokens + attended).mT).mT
    expected = layer.feed_forward_norm((hidden + layer.feed_forward(hidden)).mT).mT
    assert_close(layer(tokens, previous_scores)[0], expected)


def test_xpatch_step_weights_decrease_from_one():
    assert XPatch().step_weights(3).tolist() == pytest.approx([1, 0.67825, 0.53635], abs=1e-5)


@pytest.mark.parametrize("dynamic", [False, True])
def test_fusion_matches_paper_formula(dynamic):
    main, proxy = make_noise(2, 4, 5, 3)
    fusion = GatedFusion(3, 0.6, dynamic=dynamic)
    assert_close(fusion(main, proxy), 0.8 * main + 0.2 * proxy)
    fusion.weight.data = w = torch.tensor([1.0, -2.0, 0.5])
    logits = w[0] * main.mean(1, keepdim=True) + w[1] * proxy.mean(1, keepdim=True) + w[2]
    gate = torch.sigmoid(logits if dynamic else w)
    assert_close(fusion(main, proxy), 0.6 * main + 0.4 * (gate * main + (1 - gate) * proxy))
    assert fusion(main, None) is main


def test_fusion_selects_gate_by_series_and_mean_for_new_series():
    fusion = GatedFusion(2, 0.0, dim=1)
    fusion.weight.data = torch.tensor([1.0, 3.0])
    fused = fusion(torch.ones(3, 1, 4), torch.zeros(3, 1, 4), torch.tensor([[1], [-1], [0]]))
    assert_close(fused[:, 0, 0], torch.tensor([3.0, 2.0, 1.0]).sigmoid())


def test_fusion_rejects_invalid_shapes_and_weight():
    with pytest.raises(InputError) as error:
        GatedFusion(3)(*make_noise(2, 4, 3, 5))
    assert error.value.code == "channel_count_mismatch"
    assert error.value.values == {"n_channels": 3, "dim": -1, "shape": (4, 3, 5)}
    with pytest.raises(InputError) as error:
        GatedFusion()(make_noise(4, 3), make_noise(4, 1))
    assert error.value.values["argument"].values == {"proxy.shape": (4, 1)}
    with pytest.raises(InputError) as error:
        GatedFusion(main_weight=2)
    assert error.value.values["argument"].values == {"main_weight": 2}
