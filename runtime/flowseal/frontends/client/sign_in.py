"""A front end's client of the sign-in socket, which lets it sign in and ask its user."""

from pathlib import Path

from flowseal.frontends.client.channel import OTHER_VERSION, Service, listens
from flowseal.messages.errors import FlowsealError
from flowseal.v1 import sign_in_pb2 as pb


class SignIn(Service):
    _DESCRIPTOR = pb.DESCRIPTOR.services_by_name["SignIn"]

    def _socket(self) -> Path:
        if listens(self._state.agent_socket) and not self._state.sign_in_socket.exists():
            raise FlowsealError(OTHER_VERSION)
        return self._state.sign_in_socket

    def policy_path(self) -> Path:
        return Path(self._ask("GetPolicyPath", pb.GetPolicyPathResponse).policy_path)

    def open(self, session: str, lease: int, *, roams: bool = False, speaks: bool = False) -> str:
        return self._ask(
            "Open", pb.OpenResponse, session=session, lease=lease, roams=roams, speaks=speaks
        ).token

    def home(self, token: str) -> Path:
        return Path(self._ask("GetHome", pb.GetHomeResponse, token=token).path)

    def close(self, token: str) -> None:
        self._ask("Close", pb.CloseResponse, token=token)

    def show_question(self, token: str, id: str) -> pb.ShowQuestionResponse:
        return self._ask("ShowQuestion", pb.ShowQuestionResponse, token=token, id=id)

    def answer_question(self, token: str, id: str, answer: str) -> None:
        self._ask("AnswerQuestion", pb.AnswerQuestionResponse, token=token, id=id, answer=answer)
