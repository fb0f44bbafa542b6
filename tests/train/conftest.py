import pytest
from train.stacks import default_schedules


@pytest.fixture(autouse=True, scope="module")
def _without_planning():
    with default_schedules():
        yield
