"""Finds the packages in `file:` indexes and find-links folders, and nothing that lies beside."""

import html
import os
import re
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from flowseal.setup.install.settings import text_of

_LINK = re.compile(r"""href=["']([^"'#]+)""", re.IGNORECASE)
_PACKAGE = re.compile(r".+\.whl(\.metadata)?|[\w.-]+-\d[\w.+!]*\.(tar\.gz|zip)|index\.html")


@cache
def package_paths(indexes: tuple[str, ...], links: tuple[str, ...]) -> tuple[str, ...]:
    """A folder that holds other files too, such as Downloads, is shown file by file."""
    pages = [page for index in indexes for page in Path(index).glob("*/index.html")]
    pages += [Path(link) for link in links if os.path.isfile(link) and link.endswith(".html")]
    shown = [index for index in indexes if os.path.isdir(index)]
    shown += [link for link in links if os.path.isfile(link)]
    folders = {link for link in links if os.path.isdir(link)}
    for page in pages:
        for target in {os.path.dirname(link) for link in _LINK.findall(text_of(page))}:
            url = urlsplit(urljoin(page.as_uri(), html.unescape(target) or "."))
            if url.scheme == "file":
                folders.add(os.path.normpath(unquote(url.path)))
    for folder in sorted(folders):
        if os.access(folder, os.R_OK) and not any(Path(folder).is_relative_to(i) for i in indexes):
            names = os.listdir(folder)
            packages = [os.path.join(folder, n) for n in names if _PACKAGE.fullmatch(n)]
            whole = len(packages) == len(names) and not any(map(os.path.islink, packages))
            shown += [folder] if whole else filter(os.path.isfile, packages)
    return tuple(shown)
