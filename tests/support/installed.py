"""Real servers from npm and PyPI, installed on first use into the folder that rigs name."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

from flowseal.places.packages import Package
from flowseal.policy.limits import Layers
from flowseal.policy.reading.profiles import profiles
from flowseal.setup.install.installer import install
from support.rig import SERVERS


def installed(package_text, *companions):
    """The folder of a package such as "npm:NAME@1.2.3". Its commands are in `bin`."""
    package = replace(Package.parse(package_text), companions=companions)
    with mock.patch.dict(os.environ, FLOWSEAL_SERVERS=str(SERVERS)):
        # In a thread, since the caller may be an asynchronous test with a loop of its own.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(install, package, Layers(), print).result()
        return package.folder


def installed_profile(name):
    profile = profiles()[name]
    return installed(profile["package"], *profile.get("companions", ()))
