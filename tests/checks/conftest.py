import pytest

from hpcvitals.plugin.isolated import Suite


@pytest.fixture(scope="module")
def suite():
    return Suite()
