"""The fork server's side imports the standard library only, even inside a function."""

import sys

import grimp

FORK_SERVER = "flowseal.sandbox.forkserver"
SHARED = {"flowseal.sandbox.kernel", "flowseal.places.paths"}
PACKAGES_ABOVE = {"flowseal.sandbox", "flowseal.places"}


def test_the_fork_server_imports_the_standard_library_only():
    graph = grimp.build_graph("flowseal", include_external_packages=True, cache_dir=None)
    imported = graph.find_upstream_modules(FORK_SERVER, as_package=True)
    assert imported - sys.stdlib_module_names == SHARED
    for package in PACKAGES_ABOVE:
        assert not graph.find_modules_directly_imported_by(package)
