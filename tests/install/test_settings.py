"""What an installer is told of the user's network."""

from flowseal.setup.install import settings


def test_a_proxy_is_passed_on_where_the_machine_has_no_authorities(monkeypatch):
    monkeypatch.setattr(settings, "SYSTEM_BUNDLES", ())
    for name in (*settings.CA_VARIABLES, "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    proxy = "http://proxy.example:3128"
    told = settings.transport({"https_proxy": proxy}, (), logins=False)
    assert told.env == {"https_proxy": proxy, "HTTPS_PROXY": proxy}
