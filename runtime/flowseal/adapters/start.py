"""`python start.py ADAPTER SETTINGS...` runs one adapter. Each setting is JSON."""

import os
import sys

_PACKAGE = "_flowseal_adapters"


def main() -> None:
    folder = os.path.dirname(os.path.realpath(__file__))
    # Our modules must not shadow the user's.
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != folder]
    import importlib
    import json
    import types

    package = sys.modules[_PACKAGE] = types.ModuleType(_PACKAGE)
    package.__path__ = [folder]
    adapter, *settings = sys.argv[1:]
    del sys.argv[1:]
    importlib.import_module(f"{_PACKAGE}.{adapter}").main(*map(json.loads, settings))


if __name__ == "__main__":
    main()
