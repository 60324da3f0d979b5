"""The counts of rows and labels, as Beam's counters."""

from collections import Counter

from apache_beam.metrics import Metrics

NAMESPACE = "fdstream"


def report(counts: Counter[str]) -> None:
    """Move these counts to Beam's counters."""
    for name, count in counts.items():
        if count:
            Metrics.counter(NAMESPACE, name).inc(count)
    counts.clear()
