import pytest
from backfills import Backfills
from nights import (
    HOUR,
    JOINED,
    YEAR_9999,
    Nights,
    positives_apart,
    probabilities,
    traffic,
    unbroken,
)


class TestOnServers(Backfills):
    @pytest.fixture(params=["prism_options", "flink_options"])
    def runner_flags(self, request):
        return request.getfixturevalue(request.param)

    @pytest.mark.parametrize("joined", [False, True], ids=["labels inline", "labels joined"])
    def test_nights_that_overlap_and_have_wrong_times(self, joined, runner_flags, tmp_path):
        rows, labels, settings = traffic(2), None, {"window": "2h"}
        if joined:
            rows, labels = positives_apart(rows, HOUR)
            settings |= JOINED | {"horizon": "4h"}
        nights, found = Nights(tmp_path, runner_flags, **settings), []
        wrong = rows[0] | {"id": -1, "timestamp": YEAR_9999}
        for part in (rows[:500], rows[400:]):
            found += nights.run("beam", [wrong, *part], labels=labels)
        assert probabilities(found) == pytest.approx(unbroken(rows, labels, **settings), abs=1e-9)
        assert sum(row["rows"] for row in nights.metrics) == len(rows)
