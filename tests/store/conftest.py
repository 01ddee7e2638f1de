import pytest

from tests.harness import processes


@pytest.fixture(scope="session")
def postgres():
    with processes.postgres() as connection:
        yield connection
