"""Fixed feature maps: weight initialisers, node types, kernels and the maps built from them."""

from ulmus.features.activations import ACTIVATIONS
from ulmus.features.base import FeatureMap
from ulmus.features.cawi import CAWI
from ulmus.features.kernels import KernelNodes, LaplaceNodes
from ulmus.features.layers import (
    ComplexNodes,
    FourierNodes,
    FuzzyNodes,
    LayerStack,
    RadialNodes,
    RandomLayer,
    RescaledLayer,
)
from ulmus.features.links import DirectLinks, Joined
from ulmus.features.metric_learning import LearnedMetric
from ulmus.features.stochastic_configuration import GrowthTrace
from ulmus.features.trees import PiecewiseLinearMap, ThresholdNodes
from ulmus.store import RecordSpec, register_records

__all__ = ["ACTIVATIONS", "CAWI", "FeatureMap", "RandomLayer"]

# The classes of this package that a model file can hold.
RECORDS = register_records(
    RecordSpec(
        GrowthTrace,
        "Trace",
        "scale bar angle leading_input training_error validation_error validation_loss",
    ),
    RecordSpec(LayerStack, "Stack", "n_inputs wiring:connectivity parts"),
    RecordSpec(RescaledLayer, "Rescaled", "centre gain nodes"),
    RecordSpec(KernelNodes, "KernelNodes", "landmarks activation gamma jitter"),
    RecordSpec(
        RadialNodes,
        "RadialNodes",
        "centres sharpness:gamma activation law:initialiser_name centre_scale",
    ),
    RecordSpec(FourierNodes, "FourierNodes", "forms:projection"),
    RecordSpec(ComplexNodes, "ComplexNodes", "forms:projection"),
    RecordSpec(
        FuzzyNodes, "FuzzyNodes", "forms:projection centres sharpness:gamma rules:rule_indices"
    ),
    RecordSpec(
        RandomLayer, "RandomLayer", "weights biases activation direct_links law:initialiser_name"
    ),
    RecordSpec(DirectLinks, "DirectLinks", "columns gain"),
    RecordSpec(Joined, "Joined", "parts"),
    RecordSpec(LaplaceNodes, "LaplaceNodes", "axes:metric landmarks bandwidth city_block matern"),
    RecordSpec(LearnedMetric, "AlignedAxes", "stretch:matrix"),
    RecordSpec(
        PiecewiseLinearMap, "WarpedAxes", "columns bounds:offsets knots heights:knot_values"
    ),
    RecordSpec(ThresholdNodes, "ThresholdNodes", "roots columns thresholds children values gains"),
    RecordSpec(CAWI, "CAWI", "family marginal shrinkage"),
)
