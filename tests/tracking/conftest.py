import pytest

from searchlab.tracking.client import create_client


@pytest.fixture
def client(database):
    return create_client()
