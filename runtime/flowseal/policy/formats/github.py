"""Which repository a call to a GitHub server names, and what GitHub says of it."""

import re
from urllib.parse import unquote

from flowseal.flow import fold
from flowseal.wire.json import Json

_NAME = re.compile(r"(?!\.\.?\Z)[A-Za-z0-9_.-]{1,100}")
# The servers put these in a URL unescaped, where `..` leads to another repository.
_IN_THE_URL = ("path", "branch", "from_branch", "ref", "sha", "tag")
_CLIMBS = re.compile(r"(?:^|[/\\])\.\.(?:[/\\?#]|\Z)")
_WORKFLOW = re.compile(r"(?i)\.github[/\\][./\\]*+(?:workflows|actions)[/\\]")
_DOCUMENT = re.compile(
    r"(?i)\.(?:md|mdx|markdown|mdown|mkdn?|rst|a(?:scii)?doc|asc|textile|rdoc|org|creole"
    r"|(?:media)?wiki|pod|ipynb)(?:[?#]|\Z)"
)
# As GitHub's own server writes them: one field, with no other that takes arguments.
_MUTATION = re.compile(r"mutation\(\$input:\w+!\)\{(\w+)\(input: ?\$input\)\{[\w,{}]*\}\}")


def read_repository(value: Json) -> Json:
    """For the arguments, followed by any descriptions of repositories that lookups found.

    Where none is of this repository, it is neither `public` nor `private`, and has no `id`.
    """
    if not (isinstance(value, list) and value and isinstance(arguments := value[0], dict)):
        raise ValueError("no arguments")
    names = [arguments.get("owner"), arguments.get("repo")]
    if not all(isinstance(one, str) and _NAME.fullmatch(one) for one in names):
        raise ValueError("no repository")
    for key in _IN_THE_URL:
        if _CLIMBS.search(re.sub(r"[\x00-\x20]", "", unquote(str(arguments.get(key))))):
            raise ValueError("it leaves the repository")
    name = "/".join(map(str, names))
    described = (one for one in value[1:] if isinstance(one, dict))
    found = next((one for one in described if fold(str(one.get("full_name"))) == fold(name)), {})
    return {
        "name": found.get("full_name", name),
        "id": found.get("id"),
        "public": found.get("private") is False,
        "private": found.get("private") is True,
    }


def read_files(files: Json) -> Json:
    """Of a commit's files: the paths of `workflows`, and the text of `documents`."""
    if not (isinstance(files, list) and all(isinstance(one, dict) for one in files)):
        raise ValueError("no files")
    workflows: list[Json] = []
    documents: list[Json] = []
    for file in files:
        path = re.sub(r"[\x00-\x20]", "", unquote(str(file.get("path"))))
        if _WORKFLOW.search(path):
            workflows.append(file["path"])
        elif _DOCUMENT.search(path):
            documents.append(file.get("content"))
    return {"workflows": workflows, "documents": documents}


def read_changes(query: str) -> Json:
    """The mutations in a GraphQL request. None can be made without that word."""
    if "mutation" not in query:
        return []
    if not (found := _MUTATION.fullmatch(query)):
        raise ValueError("it may make several changes")
    return [found[1]]
