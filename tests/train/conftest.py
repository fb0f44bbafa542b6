import pytest

from tkc import driver


@pytest.fixture(autouse=True, scope="module")
def default_schedules():
    """A step has a dozen kernels, and what is tested here holds for any schedule, so none is searched for."""
    whole = driver.pipeline
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "pipeline", lambda disabled, *rest: whole((*disabled, "plan"), *rest))
        yield
