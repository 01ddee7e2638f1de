"""Scripted answers to a handler's questions, written as briefly as each kind allows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from mcp_asgi.protocol.jsonrpc import Json


class _Action(dict[str, str]):
    """An elicitation result, as opposed to the content of a form."""


DECLINE = _Action(action="decline")
CANCEL = _Action(action="cancel")


class AnswerScript:
    """One request's answers, and a record of what the server sent during it."""

    def __init__(self, answers: Iterable[object] = ()) -> None:
        if isinstance(answers, str | Mapping):
            raise TypeError("answers= takes a list, with one answer for each question.")
        self._unused = list(answers)
        self.asked: list[Json] = []
        self.notifications: defaultdict[str, list[Json]] = defaultdict(list)  # By method.

    def answer(self, question: Json) -> Json:
        method, params = question["method"], question.get("params", {})
        self.asked.append(params)
        if not self._unused:
            raise AssertionError(f"The handler asked {method} {params}, and answers= has run out.")
        answer = self._unused.pop(0)
        return _RESULT_BUILDERS[method](answer(params) if callable(answer) else answer, params)

    def check_used(self) -> None:
        if self._unused:
            raise AssertionError(f"The handler never asked for the answers {self._unused}.")


def _elicitation_result(answer: Any, params: Json) -> Json:
    if isinstance(answer, _Action):
        return dict(answer)
    if "requestedSchema" not in params:  # It asks the user to open a URL.
        return {"action": "accept" if answer else "decline"}
    content, fields = to_jsonable_python(answer), list(params["requestedSchema"]["properties"])
    if not isinstance(content, dict):
        if len(fields) != 1:
            raise AssertionError(f"The form has the fields {fields}, so its answer is a dict.")
        content = {fields[0]: content}
    return {"action": "accept", "content": content}


def _sampling_result(answer: Any, params: Json) -> Json:
    given = {"content": {"type": "text", "text": answer}} if isinstance(answer, str) else answer
    return {"role": "assistant", "model": "test", **given}


def _roots_result(answer: Any, params: Json) -> Json:
    roots = [answer] if isinstance(answer, str) else answer
    return {"roots": [{"uri": root} if isinstance(root, str) else root for root in roots]}


_RESULT_BUILDERS = {
    "elicitation/create": _elicitation_result,
    "sampling/createMessage": _sampling_result,
    "roots/list": _roots_result,
}
