"""The part of the conformance suite that is too slow for `make test`."""

import conformance
import pytest
from runners import BUNDLE_BASED, Runner


@pytest.mark.parametrize(("silence", "horizon"), [("unknown", 20), ("negative", 100)])
def test_labels_joined_by_id_live_on_bundle_based(silence, horizon, tmp_path):
    runner = Runner(BUNDLE_BASED, tmp_path, live=True)
    conformance.Conformance().test_labels_joined_by_id(runner, silence, horizon)
