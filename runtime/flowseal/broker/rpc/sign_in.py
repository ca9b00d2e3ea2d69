"""The sign-in socket's service: a front end's token, and a gateway's questions."""

import asyncio
from contextlib import AbstractAsyncContextManager

from flowseal.broker.consent.wording import standing_offer
from flowseal.broker.lifetime import Lifetime
from flowseal.broker.rpc.statuses import Context, refuse_if_stopping, serving
from flowseal.flow.conversations import DEFAULT
from flowseal.messages.errors import FlowsealError, UsageError
from flowseal.state import homes
from flowseal.v1 import sign_in_pb2 as pb
from flowseal.v1.sign_in_pb2_grpc import SignInServicer


class SignInService(SignInServicer):
    def __init__(self, lifetime: Lifetime, by: str = "user") -> None:
        self._lifetime, self._by = lifetime, by

    def _serving(self, named_policy: str, context: Context) -> AbstractAsyncContextManager[None]:
        return serving(self._lifetime, named_policy, context)

    async def GetPolicyPath(
        self, request: pb.GetPolicyPathRequest, context: Context
    ) -> pb.GetPolicyPathResponse:
        async with self._serving(request.policy_path, context):
            await refuse_if_stopping(self._lifetime, context)
        return pb.GetPolicyPathResponse(policy_path=str(self._lifetime.broker.policy.path))

    async def Open(self, request: pb.OpenRequest, context: Context) -> pb.OpenResponse:
        async with self._serving(request.policy_path, context):
            if request.lease <= 0:
                raise UsageError("A lease above 0 is needed. For none, use `flowseal token issue`.")
            if request.roams and request.speaks:
                raise UsageError("A token that roams cannot also give the user's words.")
            name, lease = request.session, request.lease
            token = await issue_token(
                self._lifetime, name, lease, roams=request.roams, speaks=request.speaks
            )
        return pb.OpenResponse(token=token)

    async def Close(self, request: pb.CloseRequest, context: Context) -> pb.CloseResponse:
        async with self._serving(request.policy_path, context):
            await self._lifetime.state.tokens.revoke(request.token)
        return pb.CloseResponse()

    async def ShowQuestion(
        self, request: pb.ShowQuestionRequest, context: Context
    ) -> pb.ShowQuestionResponse:
        async with self._serving(request.policy_path, context):
            await self._refuse_unless_gateway(request.token)
            await self._lifetime.state.catch_up()
            broker = self._lifetime.broker
            question = broker.consent.questions.named(request.id)
            if question is None or not await broker.consent.questions.show(question):
                return pb.ShowQuestionResponse()
        always = standing_offer(question, broker.policy.consent.seconds)
        return pb.ShowQuestionResponse(text=question.text, always=always)

    async def AnswerQuestion(
        self, request: pb.AnswerQuestionRequest, context: Context
    ) -> pb.AnswerQuestionResponse:
        lifetime = self._lifetime
        async with self._serving(request.policy_path, context), lifetime.use() as broker:
            await self._refuse_unless_gateway(request.token)
            question = broker.consent.questions.named(request.id)
            if question is None or not question.shown_at or question.status == "denied":
                raise UsageError("That question is no longer open.")
            can_last = question.always or question.lasting_values
            answer = "allow" if request.answer == "always" and not can_last else request.answer
            await broker.consent.answer_question(request.id, answer, self._by)
        return pb.AnswerQuestionResponse()

    async def _refuse_unless_gateway(self, token: str) -> None:
        bearer = await self._lifetime.state.tokens.bearer(token)
        if bearer is None or not bearer.roams:
            raise UsageError("Only a gateway that signed in by itself can ask its user.")

    async def GetHome(self, request: pb.GetHomeRequest, context: Context) -> pb.GetHomeResponse:
        async with self._serving(request.policy_path, context):
            if (bearer := await self._lifetime.state.tokens.bearer(request.token)) is None:
                raise UsageError("The token is unknown or revoked.")
            home = homes.make(self._lifetime.folder, bearer.session.id)
        return pb.GetHomeResponse(path=str(home))


async def issue_token(
    lifetime: Lifetime, name: str, lease: int, *, roams: bool = False, speaks: bool = False
) -> str:
    """Applies an edit of the policy first, and makes the session if there is room for it."""
    await asyncio.shield(lifetime.admit_client())
    tokens, most = lifetime.state.tokens, lifetime.broker.policy.broker.max_sessions
    async with lifetime.state.transaction():
        await tokens.delete_lapsed()
        if await tokens.sessions_besides(name or DEFAULT) >= most:
            raise FlowsealError(
                f"{most} sessions have a token (broker.max_sessions), so no other gets one. "
                "Close a client, or free some with `flowseal session reset`."
            )
        if name in ("", DEFAULT) and not roams:
            await lifetime.conversations.note_nameless("")
        return await tokens.issue(name, lease, roams=roams, speaks=speaks)
