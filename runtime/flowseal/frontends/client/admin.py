"""The operator's client of the admin socket. No front end imports it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from flowseal.frontends.client.channel import Service
from flowseal.frontends.client.confined import confined_token
from flowseal.messages.errors import BrokerUnavailable
from flowseal.v1 import admin_pb2 as pb


class Admin(Service):
    _DESCRIPTOR = pb.DESCRIPTOR.services_by_name["Admin"]

    def _socket(self) -> Path:
        if confined_token():
            raise BrokerUnavailable(
                "The admin socket is out of reach inside `flowseal run`. "
                "The user can run this command outside."
            )
        return self._state.admin_socket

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
