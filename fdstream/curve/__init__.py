"""Monotone, piecewise-linear curves, and evaluating them quickly."""

from fdstream.curve.curve import Curve, to_probability

__all__ = ["Curve", "to_probability"]
