"""What a server's sandbox can touch, and what follows from that (flow rules 1, 3 and 7)."""

from dataclasses import dataclass
from functools import reduce

from flowseal.flow.labels import USER_ALONE, Label, Trust
from flowseal.flow.parties import ANYONE, Host, Parties, Party, intersect


@dataclass(frozen=True, slots=True)
class Folder:
    """A data path, or a part of one that is shared differently from the rest."""

    path: str
    writable: bool
    shared_with: Parties = frozenset()


@dataclass(frozen=True, slots=True)
class Bypass:
    """A way for a server to move data from `source` to `hearer`, with no call to check.

    `through` is the writable folder that the hearer can see, or None for a host or an account.
    """

    source: Folder | Host
    hearer: Party
    through: Folder | None


@dataclass(frozen=True, slots=True)
class Reach:
    folders: tuple[Folder, ...] = ()
    network: Parties = frozenset()
    custodians: frozenset[Host] = frozenset()
    holds_secret: bool = False
    # Parts of its folders that are shared with fewer, and that its sandbox therefore cannot see.
    hidden: tuple[Folder, ...] = ()
    databases: frozenset[Host] = frozenset()  # among its custodians
    # Others who use the same account. A read leaves traces there too, such as a running query.
    sharers: Parties = frozenset()
    is_personal: bool = False  # it is told, or given something of, the person who signed in

    @property
    def can_deliver(self) -> bool:
        """Whether it has a custodian that passes things on to people, as a mail service does."""
        return bool(self.custodians - self.databases)

    home: str | None = None  # the one of its folders that flowseal keeps for it

    @property
    def has_private_source(self) -> bool:
        """Whether it can read more than any stranger could."""
        return bool(self.folders or self.custodians or self.holds_secret)

    def audience(self, recipients: Parties | None) -> Parties:
        """Who hears a call. `recipients` is None where no rule could name them."""
        if recipients is None:
            recipients = frozenset({ANYONE} if self.custodians else ())
        sharers = (folder.shared_with for folder in self.folders if folder.writable)
        return recipients.union(self.network, self.sharers, *sharers)

    def own_label(self) -> Label | None:
        """The label of a result that no rule covers; None if the server has no source of data."""
        if not (self.has_private_source or self.network):
            return None
        if self.sharers and not self.is_personal:
            folders = (folder.shared_with for folder in self.folders)
            return Label(readers=reduce(intersect, folders, self.sharers))
        if self.holds_secret:
            return USER_ALONE
        if self.folders and not (self.network or self.custodians):
            return Label(readers=reduce(intersect, (f.shared_with for f in self.folders)))
        return Label(readers=self.network)

    def bypasses(self, trust: Trust) -> list[Bypass]:
        """Every pair of a source and a hearer who may not read it."""
        sources: list[tuple[Folder | Host, Label]] = [
            *((folder, Label(readers=folder.shared_with)) for folder in self.folders),
            *((host, Label(readers=self.sharers)) for host in sorted(self.custodians, key=str)),
        ]
        hearers: list[tuple[Party, Folder | None]] = [
            *((party, None) for party in sorted(self.network | self.sharers, key=str)),
            *((p, f) for f in self.folders if f.writable for p in sorted(f.shared_with, key=str)),
        ]
        return [
            Bypass(source, hearer, through)
            for source, label in sources
            for hearer, through in hearers
            if not trust.may_read(hearer, label)
        ]
