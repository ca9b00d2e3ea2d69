"""The operator's client of the admin socket."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import grpc

from flowseal.frontends.client.channel import explain, open_channel
from flowseal.frontends.client.confined import confined_token
from flowseal.messages.errors import BrokerUnavailable, UsageError
from flowseal.places.folders import StateFolder
from flowseal.v1 import admin_pb2 as pb
from flowseal.v1.admin_pb2_grpc import AdminStub


class Admin:
    """One method for each RPC. `policy` is the file that the caller named, if it named one."""

    def __init__(self, state: StateFolder, policy: Path | None, timeout: float = 60) -> None:
        self._socket = state.admin_socket
        self._policy = str(policy) if policy else ""
        self._timeout = timeout

    def issue_token(
        self, session: str, handed_over: bool = False, lease: int = 0
    ) -> pb.IssueTokenResponse:
        with self._stub() as stub:
            request = pb.IssueTokenRequest(
                policy_path=self._policy, session=session, handed_over=handed_over, lease=lease
            )
            return stub.IssueToken(request, timeout=self._timeout)

    def revoke_token(self, token: str, handed_over: bool = False) -> pb.RevokeTokenResponse:
        with self._stub() as stub:
            request = pb.RevokeTokenRequest(
                policy_path=self._policy, token=token, handed_over=handed_over
            )
            return stub.RevokeToken(request, timeout=self._timeout)

    def list_sessions(self) -> pb.ListSessionsResponse:
        with self._stub() as stub:
            request = pb.ListSessionsRequest(policy_path=self._policy)
            return stub.ListSessions(request, timeout=self._timeout)

    def reset_session(self, session: str, forget_stores: bool = False) -> pb.ResetSessionResponse:
        with self._stub() as stub:
            request = pb.ResetSessionRequest(
                policy_path=self._policy, session=session, forget_stores=forget_stores
            )
            return stub.ResetSession(request, timeout=self._timeout)

    def status(self) -> pb.Status:
        with self._stub() as stub:
            request = pb.GetStatusRequest(policy_path=self._policy)
            return stub.GetStatus(request, timeout=self._timeout)

    def list_changes(self) -> pb.ListChangesResponse:
        with self._stub() as stub:
            request = pb.ListChangesRequest(policy_path=self._policy)
            return stub.ListChanges(request, timeout=self._timeout)

    def accept_changes(self, ids: list[str]) -> pb.AcceptChangesResponse:
        with self._stub() as stub:
            request = pb.AcceptChangesRequest(policy_path=self._policy, ids=ids)
            return stub.AcceptChanges(request, timeout=self._timeout)

    def list_consents(self, all: bool = False) -> pb.ListConsentsResponse:
        with self._stub() as stub:
            request = pb.ListConsentsRequest(policy_path=self._policy, all=all)
            return stub.ListConsents(request, timeout=self._timeout)

    def answer_consent(
        self, id: str, answer: Literal["approve", "deny", "revoke"], seconds: float = 0
    ) -> pb.ConsentRequest:
        number = pb.AnswerConsentRequest.Answer.Value(f"ANSWER_{answer.upper()}")
        with self._stub() as stub:
            request = pb.AnswerConsentRequest(
                policy_path=self._policy, id=id, answer=number, seconds=seconds
            )
            return stub.AnswerConsent(request, timeout=self._timeout)

    def reload(self) -> pb.ReloadResponse:
        with self._stub() as stub:
            return stub.Reload(pb.ReloadRequest(policy_path=self._policy), timeout=self._timeout)

    def erase_owner(self, owner: str) -> pb.EraseOwnerResponse:
        with self._stub() as stub:
            return stub.EraseOwner(pb.EraseOwnerRequest(policy_path=self._policy, owner=owner))

    def stop(self) -> pb.StopResponse:
        with self._stub() as stub:
            return stub.Stop(pb.StopRequest(policy_path=self._policy), timeout=self._timeout)

    @contextmanager
    def _stub(self) -> Iterator[AdminStub]:
        if confined_token():
            raise BrokerUnavailable(
                "The admin socket is out of reach inside `flowseal run`. "
                "The user can run this command outside."
            )
        try:
            with open_channel(self._socket) as channel:
                yield AdminStub(channel)
        except grpc.RpcError as error:
            raise explain(error) from None
        except UnicodeError:
            raise UsageError("A session's name and the policy's path must be UTF-8.") from None
