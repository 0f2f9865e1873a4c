"""KUP-BI (Liu et al., ICML 2026, arXiv 2605.19249): a proxy for what will follow a window.

A chain is a history of `lookback` steps, a target of `horizon` steps and a continuation of
`lookback` steps. `retrieve_neighbours` finds the chains whose histories resemble a window, and
`compute_proxies` applies their relative change from history to continuation to that window.
"""

from ulmus.forecast.continuation.index import Neighbours
from ulmus.forecast.continuation.library import ContinuationLibrary
from ulmus.forecast.continuation.proxy import compute_proxies
from ulmus.forecast.continuation.retrieval import retrieve_neighbours

__all__ = ["ContinuationLibrary", "Neighbours", "compute_proxies", "retrieve_neighbours"]
