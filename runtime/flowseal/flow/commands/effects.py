"""What is known of a shell command before it runs."""

from dataclasses import dataclass
from enum import Enum

from flowseal.flow.parties import Parties


class Output(Enum):
    """Where all that a command prints comes from."""

    FILES = "its own text, and the paths that it reads"
    HOSTS = "its own text, and what its audience answered"
    UNKNOWN = "anything that the user can read"


@dataclass(frozen=True, slots=True)
class Push:
    """The repository that `folder` lies in goes to `remote`: a name, a URL, or "" by default."""

    folder: str
    remote: str
    staged: frozenset[str] = frozenset()  # what the same command adds, unless git ignores it


@dataclass(frozen=True, slots=True)
class Removal:
    """All of `path`, or `only` what lies below it and has a name that fits one of these globs."""

    path: str
    only: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Loss:
    """Something destroyed that is no file, with the words in which a user would order that."""

    name: str
    aliases: tuple[str, ...] = ()
    verbs: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Effects:
    """Paths are absolute. One may be a glob, or a folder with all below it, or not exist at all:
    only the disk can tell whether a word is a file's name."""

    reads: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()
    # What goes into `writes` besides its own text: files, and values such as "$API_KEY".
    copies: frozenset[str] = frozenset()
    copies_unseen: tuple[str, ...] = ()
    # Who may hear it, besides the remotes of `pushes`. With neither, it stays on this machine.
    audience: Parties = frozenset()
    # What they get: text of the command, files, and values that neither shows, such as "$API_KEY".
    observed: tuple[str, ...] = ()
    sends: frozenset[str] = frozenset()
    unseen: tuple[str, ...] = ()
    # Those of `observed` that only start a program here, which may or may not pass them on.
    tasks: frozenset[str] = frozenset()
    pushes: frozenset[Push] = frozenset()
    operates_flowseal: bool = False
    output: Output = Output.UNKNOWN
    # Flow rule 11. Whose words it fetches, by which links, and the folders in which it may save
    # them under names that it does not show.
    authors: Parties = frozenset()
    links: tuple[str, ...] = ()
    downloads: frozenset[str] = frozenset()
    # Where it sends or acts, or takes code from; whom it mails; and the git remotes that it sets.
    destinations: tuple[str, ...] = ()
    recipients: tuple[str, ...] = ()
    remotes: tuple[str, ...] = ()
    programs: frozenset[str] = frozenset()  # the files that it runs
    removals: frozenset[Removal] = frozenset()
    losses: tuple[Loss, ...] = ()
    moves: frozenset[tuple[str, str]] = frozenset()  # from and to; a link counts as one
    folders: frozenset[str] = frozenset()  # that it makes
