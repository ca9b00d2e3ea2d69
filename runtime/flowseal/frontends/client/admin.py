"""The operator's client of the admin socket. No front end imports it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import grpc

from flowseal.frontends.client.channel import Metadata, Service
from flowseal.frontends.client.confined import confined_token
from flowseal.frontends.client.remote import Remote
from flowseal.messages.errors import BrokerUnavailable, FlowsealError
from flowseal.places.folders import StateFolder
from flowseal.v1 import admin_pb2 as pb
from flowseal.wire.metadata import PERSON


class Admin(Service):
    _DESCRIPTOR = pb.DESCRIPTOR.services_by_name["Admin"]

    def _socket(self) -> Path:
        if confined_token():
            raise BrokerUnavailable(
                "The admin socket is out of reach inside `flowseal run`. "
                "The user can run this command outside."
            )
        return self._state.admin_socket

    def issue_person_token(
        self, person: str, *, approves: bool = False, speaks: bool = False, seconds: float
    ) -> pb.IssuePersonTokenResponse:
        rights = {"approves": approves, "speaks": speaks, "seconds": seconds}
        return self._ask(
            "IssuePersonToken", pb.IssuePersonTokenResponse, True, person=person, **rights
        )

    def revoke_person_tokens(self, person: str) -> pb.RevokePersonTokensResponse:
        return self._ask("RevokePersonTokens", pb.RevokePersonTokensResponse, person=person)

    def issue_token(
        self, session: str, handed_over: bool = False, speaks: bool = False
    ) -> pb.IssueTokenResponse:
        return self._ask(
            "IssueToken",
            pb.IssueTokenResponse,
            session=session,
            handed_over=handed_over,
            speaks=speaks,
        )

    def revoke_token(self, token: str, handed_over: bool = False) -> pb.RevokeTokenResponse:
        return self._ask(
            "RevokeToken", pb.RevokeTokenResponse, token=token, handed_over=handed_over
        )

    def list_sessions(self, most: int = 0) -> pb.ListSessionsResponse:
        return self._ask("ListSessions", pb.ListSessionsResponse, most=most)

    def reset_session(self, session: str, forget_stores: bool = False) -> pb.ResetSessionResponse:
        return self._ask(
            "ResetSession", pb.ResetSessionResponse, session=session, forget_stores=forget_stores
        )

    def status(self) -> pb.Status:
        return self._ask("GetStatus", pb.Status)

    def list_changes(self) -> pb.ListChangesResponse:
        return self._ask("ListChanges", pb.ListChangesResponse)

    def accept_changes(self, ids: list[str]) -> pb.AcceptChangesResponse:
        return self._ask("AcceptChanges", pb.AcceptChangesResponse, ids=ids)

    def list_consents(self, all: bool = False, seen: Sequence[str] = ()) -> pb.ListConsentsResponse:
        return self._ask("ListConsents", pb.ListConsentsResponse, all=all, seen=seen)

    def answer_consent(
        self, id: str, answer: Literal["approve", "deny", "revoke"], seconds: float = 0
    ) -> pb.ConsentRequest:
        name = f"ANSWER_{answer.upper()}"
        return self._ask("AnswerConsent", pb.ConsentRequest, id=id, answer=name, seconds=seconds)

    def answer_call(self, id: str, answer: str, seconds: float = 0) -> pb.WaitingCall:
        return self._ask("AnswerCall", pb.WaitingCall, id=id, answer=answer, seconds=seconds)

    def clear_pictures(self, records: list[str]) -> pb.ClearPicturesResponse:
        return self._ask("ClearPictures", pb.ClearPicturesResponse, record_ids=records)

    def reload(self) -> pb.ReloadResponse:
        return self._ask("Reload", pb.ReloadResponse)

    def erase_owner(self, owner: str) -> pb.EraseOwnerResponse:
        """Has no time limit, since it takes as long as the state is large."""
        return self._ask("EraseOwner", pb.EraseOwnerResponse, timed=False, owner=owner)

    def stop(self) -> pb.StopResponse:
        return self._ask("Stop", pb.StopResponse)


class AdminFor(Admin):
    """The operator, acting on one person's sessions and requests."""

    def __init__(self, state: StateFolder, policy: Path | None, person: str) -> None:
        super().__init__(state, policy)
        self._person = person

    def _open(self) -> tuple[grpc.Channel, Metadata]:
        return super()._open()[0], ((PERSON, self._person.encode(errors="surrogateescape")),)


class RemoteAdmin(Admin):
    """A person, acting on their own. The broker refuses what is the operator's."""

    def __init__(self, remote: Remote) -> None:
        super().__init__(StateFolder.find(None), None)
        self._remote = remote

    def _open(self) -> tuple[grpc.Channel, Metadata]:
        metadata = self._remote.metadata()
        return self._remote.open(), metadata

    def _explain(self, error: grpc.RpcError) -> FlowsealError:
        return self._remote.explain(error)
