import pytest
from conformance import Conformance, NeverWaiting
from runners import BUNDLE_BASED, FN_API, Runner


class TestInProcessRunners(Conformance, NeverWaiting):
    @pytest.fixture
    def live_runner(self, tmp_path):
        return Runner(BUNDLE_BASED, tmp_path, live=True)

    @pytest.fixture(
        params=[(FN_API, False), (FN_API, True), (BUNDLE_BASED, False), (BUNDLE_BASED, True)],
        ids=["FnApi-bounded", "FnApi-live", "BundleBased-bounded", "BundleBased-live"],
    )
    def runner(self, request, tmp_path):
        if request.param == (BUNDLE_BASED, True) and "joined" in request.node.name:
            pytest.skip("it takes a minute here, so the integration tests run it")
        return Runner(request.param[0], tmp_path, live=request.param[1])
