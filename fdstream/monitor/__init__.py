"""How good the served probabilities were: in total, per window, and as flags over time."""

from fdstream.monitor.accumulator import MetricsAccumulator
from fdstream.monitor.monitor import Monitor
from fdstream.monitor.schema import SCHEMA
from fdstream.monitor.totals import Quality, Totals

__all__ = ["SCHEMA", "MetricsAccumulator", "Monitor", "Quality", "Totals"]
