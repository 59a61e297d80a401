import os

import pytest

from tests.promises.releases import RELEASES, installed


@pytest.fixture(params=[pytest.param(each, marks=pytest.mark.install) for each in RELEASES])
def release(request, tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    return installed(request.param, shared / f"release-{request.param}")
