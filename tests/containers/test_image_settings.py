"""An image's settings are a stranger's, and the broker plans a sandbox from them."""

import json

import pytest

from flowseal.places.images import CONFIG, Image, mount_point

DEEP, LONG = "/a" * 100_000, "/" + "a" * 100_000


def read(folder, **config):
    (folder / CONFIG).write_text(json.dumps({"config": config}))
    return Image.read(folder)


@pytest.mark.parametrize("path", [DEEP, LONG], ids=["deep", "long"])
def test_no_path_is_so_large_that_its_ancestors_fill_the_memory(tmp_path, path):
    assert mount_point(path) is None
    assert read(tmp_path, Volumes={path: {}, "/var/lib/data": {}}).volumes == ("/var/lib/data",)
    with pytest.raises(ValueError):
        read(tmp_path, WorkingDir=path)
    assert read(tmp_path, WorkingDir="/usr/src/app").cwd == "/usr/src/app"
