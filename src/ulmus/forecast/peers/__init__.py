"""Forecasts of new series from their peers: longer series that share a key or a static value."""

from ulmus.forecast.peers.profiles import PeerProfiles, PeerSource

__all__ = ["PeerProfiles", "PeerSource"]
