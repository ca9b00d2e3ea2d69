import pytest

from flowseal.policy.limits import Layers
from flowseal.sandbox.launcher import Launcher
from flowseal.sandbox.network import dialling
from flowseal.sandbox.network.network import Egress
from support.certificates import Authority
from support.websites import NAME, website


@pytest.fixture
async def launcher(monkeypatch):
    """Whatever the code under test gets wrong, no packet is sent beyond this host's loopback."""
    connect, strays = dialling._first_to_answer, []

    async def loopback_only(addresses, port, fence):
        strays.extend(address for address in addresses if not address.is_loopback)
        assert not strays
        return await connect(addresses, port, fence)

    monkeypatch.setattr(dialling, "_first_to_answer", loopback_only)
    launcher = Launcher(Layers())
    await launcher.start()
    yield launcher
    await launcher.close()
    assert not strays


@pytest.fixture
def egress(launcher):
    return Egress(launcher)


@pytest.fixture(params=[True, False], ids=["redirect", "no-nftables"])
def nftables(request):
    return request.param


@pytest.fixture
async def web(tmp_path):
    """An HTTPS host."""
    authority = Authority(tmp_path)
    async with website(authority.server_context(NAME, "127.0.0.1"), authority.ca_file) as found:
        yield found
