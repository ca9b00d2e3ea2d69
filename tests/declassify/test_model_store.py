"""Fetching and checking a models folder. Small files stand in for the pinned ones."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from flowseal.model_files import build, pins, store
from flowseal.model_files.fetch import fetch
from flowseal.model_files.store import ModelsUnavailable


def quiet(*_):
    pass


@pytest.fixture
def builds(monkeypatch):
    done = []

    def small_build(folder):
        done.append(folder)
        for path in store.derived(folder):
            with store.replacing(path) as file:
                file.write(b"derived")

    monkeypatch.setattr(build, "build", small_build)
    return done


@pytest.fixture
def source(tmp_path, monkeypatch, builds):
    """The pinned files under other names."""
    (source := tmp_path / "usb").mkdir()
    small = []
    for number, real in enumerate(pins.DOWNLOADS):
        (source / str(number)).write_bytes(data := f"weights {number}".encode())
        digest = hashlib.sha256(data).hexdigest()
        small.append(pins.Download(real.repo, real.filename, digest, len(data)))
    monkeypatch.setattr(pins, "DOWNLOADS", tuple(small))
    return source


@pytest.fixture
def folder(tmp_path, source):
    fetch(tmp_path / "models", quiet, source)
    return tmp_path / "models"


def test_racing_fetches_build_once(tmp_path, source, builds):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: fetch(tmp_path / "models", quiet, source), range(4)))
    assert (store.faults(tmp_path / "models"), len(builds)) == ({}, 1)


def test_all_the_files_make_one_amount_that_only_grows(tmp_path, source):
    told = []
    fetch(tmp_path / "models", lambda _, done, total: told.append((done, total)), source)
    size = sum(download.size for download in pins.DOWNLOADS)
    assert (told, told[-1]) == (sorted(told), (size, size))
    assert {total for _, total in told} == {size}


def test_unchanged_files_are_not_hashed_again(folder, monkeypatch):
    store._digest.cache_clear()
    monkeypatch.delattr(hashlib, "file_digest")
    assert not store.faults(folder)


def same_size_and_date(path):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"x" * before.st_size)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def linked(path):
    path.symlink_to(path.rename(path.with_name("elsewhere")))


@pytest.mark.parametrize("which", [pins.NLI.path, pins.nli_graph])
@pytest.mark.parametrize(
    "damage", [same_size_and_date, linked, os.unlink, lambda path: os.truncate(path, 3)]
)
def test_a_damaged_file_is_found_and_replaced(folder, source, which, damage):
    whole = which(folder).read_bytes()
    damage(which(folder))
    assert list(store.faults(folder)) == [str(which(folder).relative_to(folder))]
    fetch(folder, quiet, source)
    assert (store.faults(folder), which(folder).read_bytes()) == ({}, whole)


@pytest.mark.parametrize("receipt", ["", "[]", '{"pins": [], "files": {}}'])
def test_built_files_with_no_receipt_are_built_again(folder, builds, tmp_path, receipt):
    (folder / "flowseal-receipt.json").write_text(receipt)
    assert len(store.faults(folder)) == len(store.derived(folder))
    fetch(folder, quiet, tmp_path / "empty")
    assert (store.faults(folder), len(builds)) == ({}, 2)


def test_a_file_with_another_hash_is_not_taken(tmp_path, source):
    (source / "2").write_bytes(b"weights X")
    with pytest.raises(ModelsUnavailable, match=pins.NLI.filename):
        fetch(tmp_path / "models", quiet, source)
    assert not list(pins.NLI.path(tmp_path / "models").parent.iterdir())


def test_an_interrupted_fetch_is_finished_by_the_next(tmp_path, source):
    def interrupt(step, done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    folder = tmp_path / "models"
    with pytest.raises(KeyboardInterrupt):
        fetch(folder, interrupt, source)
    pins.NLI.path(folder).with_name("tmp1.partial").touch()  # as a kill would leave it
    assert store.faults(folder)
    fetch(folder, quiet, source)
    assert not store.faults(folder)
    assert not list(folder.rglob("*.partial"))
