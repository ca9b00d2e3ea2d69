"""Gives Qdrant's server its store, and the model that it would download if it had a network."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from flowseal.places.folders import xdg
from flowseal.policy import values
from flowseal.policy.routes import is_local_or_literal
from flowseal.setup.importing.draft import Draft, Settled
from flowseal.setup.importing.invocation import Invocation
from flowseal.setup.importing.paths import Paths

_CACHE = "FASTEMBED_CACHE_PATH"
_PORT = 6333  # its client's, whatever the scheme
_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def take_settings(call: Invocation, draft: Draft, paths: Paths) -> list[Path]:
    """Gives the model's folder, which is no more data than code is."""
    if (store := call.env.get("QDRANT_LOCAL_PATH")) and "\0" not in store:
        paths.write.append(folder := call.locate(store))
        paths.new_folders += [] if folder.exists() else [folder]
        call.env["QDRANT_LOCAL_PATH"] = Settled(folder)
    with suppress(ValueError):
        scheme, _, address = call.env.get("QDRANT_URL", "").partition("://")
        address = address.partition("/")[0]
        has_port = ":" in address.rpartition("]")[2]
        custodian = values.custodian(f"{scheme}://{address}{'' if has_port else f':{_PORT}'}")
        draft.table["custodians"] = [str(custodian)]
        if not is_local_or_literal(custodian.host):
            draft.table["allow_private"] = [str(custodian.host)]
        if "?" not in (url := call.env["QDRANT_URL"]):  # a cluster's name looks like a token
            call.env["QDRANT_URL"] = Settled(url)
    return [_models(call, draft, paths)]


def _models(call: Invocation, draft: Draft, paths: Paths) -> Path:
    usual = Path(tempfile.gettempdir(), "fastembed_cache")
    if (given := call.env.get(_CACHE)) and "\0" not in given:
        folder = source = call.locate(given)
    else:
        folder, source = xdg("XDG_DATA_HOME", ".local/share") / "fastembed", usual
    call.env[_CACHE] = Settled(folder)
    # Anybody can make that folder, and a restart empties it.
    if not folder.exists() and source.is_dir() and source.lstat().st_uid == os.getuid():
        draft.copies[folder] = source
    elif not any(folder.glob("*")):
        paths.new_folders += [] if folder.exists() else [folder]
        model = call.env.get("EMBEDDING_MODEL", _MODEL).replace("\0", "")
        draft.notes.append(
            f"It cannot download its model. Run it once outside flowseal, with {_CACHE}={folder} "
            f"and EMBEDDING_MODEL={model}."
        )
    return folder
