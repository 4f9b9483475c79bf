import pytest

from tests.service.running import Service


@pytest.fixture(scope="session")
def shared_service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("service"), "--max-jobs", "6", workers=2) as service:
        yield service


@pytest.fixture
def service(shared_service):
    """A running service with no jobs."""
    yield shared_service
    for job in shared_service.client.jobs():
        shared_service.client.remove(job["name"])


@pytest.fixture
def client(service):
    return service.client
