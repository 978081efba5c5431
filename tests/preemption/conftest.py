import pytest


@pytest.fixture(params=[False, True], ids=["uids", "whole-pods"])
def whole(request):
    """How a call gives its victims: both nodeCacheCapable modes."""
    return request.param
