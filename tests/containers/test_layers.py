"""Unpacking, with no sandbox around it, so that only its own checks keep the decoys safe."""

import gzip
import os
import stat
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.setup.install.images.job import Refused
from flowseal.setup.install.images.layers import Tree, zstd
from support.images import entry, file, folder, hard_link, layer, link


def unpack(place, *layers, **limits):
    tree = Tree(str(place / "root"), **limits)
    for data in layers:
        (place / "layer").write_bytes(data)
        tree.apply(place / "layer")
    return place / "root"


def names(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*"))


def decoy_in(place):
    (place / "decoy").mkdir()
    (place / "decoy/file").write_text("mine")
    return place / "decoy"


def assert_untouched(decoy):
    assert names(decoy) == ["file"] and (decoy / "file").read_text() == "mine"
    assert (decoy / "file").stat().st_nlink == 1


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstd.compress])
def test_later_layers_replace_and_remove(tmp_path, compress):
    lower = [file(name) for name in ("a/old", "a/deep/old", "b/gone", "b/kept", "c/x", "d")]
    upper = [file("a/deep/new"), file("a/.wh..wh..opq"), file("b/.wh.gone"), file("c"), folder("d")]
    upper += [file("e"), file(".wh.e"), file("./b/kept", "new", mtime=1234), file(".wh.nothing")]
    root = unpack(tmp_path, layer(*lower), layer(*upper, compress=compress))
    assert names(root) == ["a", "a/deep", "a/deep/new", "b", "b/kept", "c", "d", "e"]
    assert ((root / "b/kept").read_text(), (root / "b/kept").stat().st_mtime) == ("new", 1234)
    assert (root / "d").is_dir()


def test_links_lead_where_they_would_inside(tmp_path):
    entries = (
        folder("usr/lib"),
        link("lib", "/usr/lib"),
        file("lib/a", "x"),
        hard_link("b", "lib/a"),
    )
    root = unpack(tmp_path, layer(*entries), layer(file("usr/lib/a", "y")))
    assert [(root / name).read_text() for name in ("usr/lib/a", "b")] == ["y", "x"]
    assert os.readlink(root / "lib") == "/usr/lib"


def test_a_layer_may_be_empty_or_end_with_its_last_byte_as_umocis_do(tmp_path):
    unpadded = layer(file("a", "text"), compress=lambda data: data.rstrip(b"\0"))
    assert (unpack(tmp_path, b"", layer(), unpadded) / "a").read_text() == "text"


def test_nothing_special_is_made(tmp_path):
    special = [
        entry(f"n{i}", kind, devmajor=1, devminor=3) for i, kind in enumerate((b"3", b"4", b"6"))
    ]
    closed = folder("closed", mode=0o2000), file("closed/x", mode=0, uid=7)
    root = unpack(tmp_path, layer(*special, file("su", mode=0o6777), *closed))
    assert names(root) == ["closed", "closed/x", "su"]
    assert [stat.S_IMODE((root / n).stat().st_mode) for n in ("su", "closed/x")] == [0o755, 0o644]
    assert (root / "closed/x").stat().st_uid == os.geteuid()


def chain(target):
    """More links than a lookup follows."""
    return [link(f"l{n}", f"l{n + 1}") for n in range(41)] + [link("l41", target)]


HOSTILE = {
    "dots": lambda d: [file("../decoy/file", "theirs")],
    "a full path": lambda d: [file(f"{d}/file", "theirs")],
    "through a link": lambda d: [link("l", d), file("l/file", "theirs"), file("l/new")],
    "through a relative link": lambda d: [link("l", "../decoy"), file("l/file", "theirs")],
    "onto a link": lambda d: [link("l", d / "file"), file("l", "theirs")],
    "a folder onto a link": lambda d: [link("l", d), folder("l"), file("l/new")],
    "a long chain": lambda d: [*chain(d), file("l0/file", "theirs")],
    "a hard link": lambda d: [hard_link("h", d / "file")],
    "a hard link with dots": lambda d: [hard_link("h", "../decoy/file")],
    "a hard link through a link": lambda d: [link("l", d), hard_link("h", "l/file")],
    "a hard link to a link": lambda d: [link("l", d / "file"), hard_link("h", "l"), file("h", "x")],
    "a whiteout through a link": lambda d: [link("l", d), file("l/.wh.file")],
    "an opaque link": lambda d: [link("l", d), file("l/.wh..wh..opq")],
    "a whiteout of the parent": lambda d: [file(".wh...")],
    "the root as a link": lambda d: [link(".", d), file("file", "theirs")],
    "a folder that becomes a link": lambda d: [file("l/a/x"), link("l", d), file("l/a/y")],
}


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("attack", HOSTILE)
def test_a_hostile_layer_reaches_nothing_outside(tmp_path, attack, apart):
    entries = HOSTILE[attack](decoy := decoy_in(tmp_path))
    with suppress(Refused):
        unpack(tmp_path, *(map(layer, entries) if apart else [layer(*entries)]))
    assert_untouched(decoy)


_PATHS = st.lists(
    st.sampled_from(["a", "b", "..", "decoy", "file", ".wh.a", ".wh.file", ""]), max_size=3
)


@given(st.lists(st.tuples(st.sampled_from([file, link, hard_link]), _PATHS, _PATHS), max_size=8))
def test_no_mix_of_entries_leads_out(entries):
    with tempfile.TemporaryDirectory() as top:
        (place := Path(top, "up/up")).mkdir(parents=True)
        decoy = decoy_in(place)
        made = (make("/".join(a), "/".join(b) or str(decoy)) for make, a, b in entries)
        with suppress(Refused):
            unpack(place, *map(layer, made))
        assert_untouched(decoy)
        assert set(os.listdir(place)) <= {"decoy", "layer", "root"}


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (layer(file("a", "x" * 600), file("b", "x" * 600)), "unpacks to over"),
        (layer(*(file(str(n)) for n in range(11))), "or 10 names"),
        (layer(file("a/" * 101 + "x")), "nested over 100"),
        (layer(entry("h", tarfile.XHDTYPE, bytes(2 << 20))), "header of over 1 MiB"),
        (layer(file("a", os.urandom(400).hex()))[:-200], "not a whole tar"),
        (layer(file("a", "x" * 900), compress=bytes)[:1000], "not a whole tar"),
        (b"no tar at all", "not a whole tar"),
    ],
    ids=range(7),
)
def test_what_is_too_large_or_damaged_is_refused(tmp_path, data, reason):
    with pytest.raises(Refused, match=reason):
        unpack(tmp_path, data, most_bytes=1000, most_names=10)
