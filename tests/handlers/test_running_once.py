"""Nothing runs twice unless it has said that it may."""

from functools import cache
from typing import Annotated

import pytest
from pydantic import BaseModel

from mcp_asgi import Ask, ConfigurationError, Confirm, Context, Server
from mcp_asgi.testing import DECLINE, Client
from tests.harness.calls import call, rpc
from tests.harness.wire import accept, text

eras = pytest.mark.parametrize("version", ["2026-07-28", "2025-11-25"])


class Reason(BaseModel):
    why: str


@pytest.fixture
def mcp():
    return Server("once")


@eras
@pytest.mark.parametrize(
    "ask", [lambda c: c.elicit("Sure?"), lambda c: c.sample("Hi"), Context.roots]
)
def test_a_question_in_the_body_is_refused_with_both_fixes(mcp, caplog, version, ask):
    runs = []
    mcp.tool(lambda ctx: runs.append(1) or ask(ctx), name="mail", destructive=True)
    result = Client(mcp, version=version).call("mail")
    assert (result.is_error, result.questions, runs) == (True, [], [1])
    [record] = caplog.records
    assert isinstance(error := record.exc_info[1], ConfigurationError)
    assert "'mail'" in str(error) and "Ask(" in str(error) and "rerun=True" in str(error)


@pytest.mark.parametrize("option", ["read_only", "idempotent", "rerun"])
def test_a_tool_that_may_run_again_may_ask(mcp, option):
    mcp.tool(lambda ctx: ctx.elicit("Sure?").yes, name="yes", **{option: True})
    mcp.tool(lambda ctx: ctx.elicit("Sure?").yes, name="no", **{option: False})
    assert Client(mcp).call("yes", answers=[True]).value is True
    assert Client(mcp).call("no").is_error


def answer(mcp, name, asked, **arguments):
    answers = dict.fromkeys(asked["inputRequests"], accept(yes=True))
    state = {"requestState": asked["requestState"], "inputResponses": answers}
    return rpc(mcp, "tools/call", name=name, arguments=arguments, **state)


def test_two_equal_calls_at_one_moment_each_have_a_state_of_their_own(mcp):
    @mcp.tool
    def pay(sure: Annotated[Confirm, Ask("Pay?")]) -> str:
        return "paid"

    asked = [call(mcp, "pay") for _ in range(5)]
    assert [text(answer(mcp, "pay", each)) for each in asked] == ["paid"] * 5


@eras
@pytest.mark.parametrize("is_async", [False, True])
def test_a_function_writes_the_message_or_says_that_there_is_no_need(mcp, version, is_async):
    def describe(request, amount):
        return f"Refund {{{amount}}} to {request.user}?" if amount > 100 else None

    async def describe_async(request, amount):
        return describe(request, amount)

    @mcp.tool
    def refund(
        order: int,
        amount: int,
        sure: Annotated[Confirm, Ask(describe_async if is_async else describe)],
    ) -> bool:
        return sure.yes

    client = Client(mcp, version=version, user="ada")
    assert set(client.tools()["refund"]["inputSchema"]["properties"]) == {"order", "amount"}
    small = client.call("refund", order=1, amount=5)
    assert (small.value, small.questions) == (True, [])
    large = client.call("refund", order=1, amount=500, answers=[False])
    assert (large.value, large.questions[0]["message"]) == (False, "Refund {500} to ada?")


def test_what_a_parameter_gets_when_there_is_no_need_to_ask(mcp):
    def when(asks, **others):
        return "Why?" if asks else None

    @mcp.tool
    def explain(
        asks: bool,
        flag: Annotated[bool, Ask(when)],
        reason: Annotated[Reason | None, Ask(when)],
        note: Annotated[str, Ask(when)] = "none",
    ) -> list:
        return [flag, reason and reason.why, note]

    client = Client(mcp)
    assert client.call("explain", asks=False).value == [True, None, "none"]
    answers = [False, {"why": "late"}, "noted"]
    assert client.call("explain", asks=True, answers=answers).value == [False, "late", "noted"]


@pytest.mark.parametrize("reply", [DECLINE, False])
def test_a_no_counts_even_if_the_need_to_ask_has_passed(mcp, reply):
    messages, refunds = ["Refund?"], []

    @mcp.tool
    def refund(sure: Annotated[Confirm, Ask(lambda: messages.pop() if messages else None)]) -> None:
        if sure:
            refunds.append(1)

    Client(mcp).call("refund", answers=[reply])
    assert refunds == []


def test_mistakes_in_such_a_question_are_refused_at_the_start(mcp):
    def misspelt(order: int, sure: Annotated[Confirm, Ask(lambda ordre: "?")]): ...
    def no_default(reason: Annotated[Reason, Ask(lambda: None)]): ...
    @cache
    def guarded(sure: Annotated[Confirm, Ask(lambda: "A secret?")]): ...

    for function, fix in (
        (misspelt, "It may take: order"),
        (no_default, "a default"),
        (guarded, "guards="),
    ):
        with pytest.raises(ConfigurationError, match=fix):
            mcp.tool(function)
    mcp.tool(guarded, guards=[])
