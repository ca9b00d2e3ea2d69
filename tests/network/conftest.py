import pytest

from network.office import running
from support.team import shared_postgres


@pytest.fixture(scope="module")
def _office(tmp_path_factory):
    with running(tmp_path_factory.mktemp("office"), shared_postgres().new_database()) as office:
        yield office


@pytest.fixture
def office(_office):
    yield _office
    _office.afar.close_clients()
    _office.mail.clear()


@pytest.fixture
def ann(office):
    return office.newcomer()


@pytest.fixture
def bob(office):
    return office.newcomer()
