import pytest
from backfills import Backfills


class TestOnServers(Backfills):
    @pytest.fixture(params=["prism_options", "flink_options"])
    def runner_flags(self, request):
        return request.getfixturevalue(request.param)
