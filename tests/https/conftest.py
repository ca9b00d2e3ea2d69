import pytest

from support.https import new_site


@pytest.fixture(scope="package")
def two_brokers(tmp_path_factory):
    with new_site(tmp_path_factory.mktemp("site"), 2) as site:
        yield site


@pytest.fixture
def site(two_brokers):
    two_brokers.mail.clear()
    return two_brokers
