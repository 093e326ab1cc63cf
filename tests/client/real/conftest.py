import pytest

import harness
import support


@pytest.fixture(autouse=True)
def real_client(home):
    if reason := harness.obstacle():
        support.unavailable(reason)
