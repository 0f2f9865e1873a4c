import numpy as np
import pandas as pd
import pytest
import torch

from tests.forecast.factories import make_panel
from ulmus import KUPBI
from ulmus.deep.dataset import ChannelLayout, WindowDataset, compute_calendar_features
from ulmus.forecast import ContinuationLibrary
from ulmus.forecast.members.neural import BackboneTask
from ulmus.forecast.scaling import PreprocessedPanel, Scaling
from ulmus.timeseries import TimeAxis
from ulmus.timeseries.panel import Windows
from ulmus.timeseries.time_axis import HOUR


def make_samples(panel, train_lengths, windows, joint, continuation=None, is_training=True):
    """Return all inputs and targets of the unscaled panel, for lookback 4 and horizon 2."""
    scaling = Scaling.fit(panel, 1)
    data = PreprocessedPanel(panel, scaling, 1, panel.values, 0, np.array(train_lengths))
    task = BackboneTask(2, 4, False, continuation, TimeAxis("step", 1), 0)
    layout = ChannelLayout(panel.id_hashes, joint)
    cpu = torch.device("cpu")
    dataset = WindowDataset.from_windows(task, layout, data, windows, cpu, is_training=is_training)
    indices = torch.arange(len(dataset))
    return dataset.get_inputs(indices), dataset.get_targets(indices)


@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("causal", [False, True])
def test_proxies_match_continuation_library(joint, causal, rng):
    values = rng.normal(size=(60, 3))
    windows = Windows.from_ranges(np.full(3, 4), np.full(3, 59))
    inputs, _ = make_samples(
        make_panel(values.T), [60] * 3, windows, joint, KUPBI(2, 0.1, causal=causal)
    )
    proxies = inputs.proxy if joint else inputs.proxy.reshape(3, -1, 4).transpose(0, 1)
    library = ContinuationLibrary(values, 4, 2)
    expected = library.training_proxy(top_k=2, temperature=0.1, causal=causal)
    np.testing.assert_allclose(proxies.mT, expected, atol=1e-5)


def test_training_and_validation_targets_are_disjoint_and_in_range():
    panel = make_panel([np.arange(8.0), 10 + np.arange(8.0)])
    windows = Windows(np.array([0, 0, 1]), np.array([5, 7, 4]))
    inputs, training_targets = make_samples(panel, [6, 6], windows, joint=False)
    _, validation_targets = make_samples(panel, [6, 6], windows, joint=False, is_training=False)
    assert inputs.x[:, 0].tolist() == [[1, 2, 3, 4], [3, 4, 5, 6], [10, 11, 12, 13]]
    assert training_targets[:, 0].nan_to_num(-1).tolist() == [[5, -1], [-1, -1], [14, 15]]
    assert validation_targets[:, 0].nan_to_num(-1).tolist() == [[-1, 6], [7, -1], [-1, -1]]


def test_joint_series_are_aligned_by_time_and_padded():
    panel = make_panel([np.arange(12.0), 100 + np.arange(7.0), 206 + np.arange(6.0)])
    panel.first_ticks[2] = 6
    inputs, targets = make_samples(
        panel, [12, 7, 6], Windows(np.array([0]), np.array([9])), joint=True
    )
    assert inputs.x[0].tolist() == [[5, 6, 7, 8], [105, 106, 106, 106], [0, 206, 207, 208]]
    assert targets[0].nan_to_num(-1).tolist() == [[9, 10], [-1, -1], [-1, 210]]


def test_calendar_features_match_pandas():
    times = pd.date_range("2023-12-29", periods=90, freq="19h", unit="us")
    axis = TimeAxis.from_stride("us", HOUR)
    expected = [times.hour / 23, times.day_of_week / 6, (times.day - 1) / 30]
    expected = np.column_stack([*expected, (times.day_of_year - 1) / 365]) - 0.5
    np.testing.assert_allclose(compute_calendar_features(axis, axis.to_ticks(times.asi8)), expected)
