"""The server that the official conformance runner expects, on the public API alone."""

import asyncio
import tempfile
import time
from typing import Annotated, Literal

from pydantic import BaseModel

from mcp_asgi import (
    Ask,
    AskModel,
    AskRoots,
    Audio,
    Contents,
    Context,
    Declined,
    EmbeddedResource,
    Image,
    McpError,
    Root,
    Server,
    ToolError,
    mcp_header,
)

_folder = tempfile.TemporaryDirectory()
mcp = Server("conformance", version="1.0.0", store=f"sqlite:///{_folder.name}/store.sqlite3")

PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108020000009077"
    "53de0000000c49444154789c63f8cfc0000003010100c9fe92ef0000000049454e44ae426082"
)
WAV = b"RIFF$\0\0\0WAVEfmt \x10\0\0\0\1\0\1\0@\x1f\0\0@\x1f\0\0\1\0\x08\0data\0\0\0\0"


class Name(BaseModel):
    name: str


class Colour(BaseModel):
    color: str


class Ok(BaseModel):
    ok: bool


class Topic(BaseModel):
    context: str


class Account(BaseModel):
    username: str
    email: str


class Defaults(BaseModel):
    name: str = "John Doe"
    age: int = 30
    score: float = 95.5
    status: Literal["active", "inactive", "pending"] = "active"
    verified: bool = True


def titled(*titles):
    return [{"const": f"value{n}", "title": title} for n, title in enumerate(titles, 1)]


OPTIONS = {"type": "string", "enum": ["option1", "option2", "option3"]}
ENUMS = {
    "type": "object",
    "properties": {
        "untitledSingle": OPTIONS,
        "titledSingle": {"type": "string", "oneOf": titled("First", "Second", "Third")},
        "legacyEnum": {
            "type": "string",
            "enum": ["opt1", "opt2", "opt3"],
            "enumNames": ["One", "Two", "Three"],
        },
        "untitledMulti": {"type": "array", "items": OPTIONS},
        "titledMulti": {"type": "array", "items": {"anyOf": titled("First", "Second", "Third")}},
    },
}
TEXT = {"type": "string"}
CONTACT = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {
        "address": {
            "$anchor": "addressDef",
            "type": "object",
            "properties": {"street": TEXT, "city": TEXT},
        }
    },
    "properties": {
        "name": TEXT,
        "address": {"$ref": "#/$defs/address"},
        "contactMethod": {"type": "string", "enum": ["phone", "email"]},
        "phone": TEXT,
        "email": TEXT,
    },
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}


def embedded(uri, text, mime_type="text/plain"):
    return EmbeddedResource(Contents(uri, text, mime_type=mime_type))


def outcome(ctx, message, form):
    try:
        return f"Elicitation completed: action=accept, content={ctx.elicit(message, form)}"
    except Declined as declined:
        return f"Elicitation completed: action={declined.action}"


@mcp.tool
def test_simple_text() -> str:
    """Returns text."""
    return "This is a simple text response for testing."


@mcp.tool
def test_image_content() -> Image:
    """Returns an image."""
    return Image(PNG, "image/png")


@mcp.tool
def test_audio_content() -> Audio:
    """Returns a sound."""
    return Audio(WAV, "audio/wav")


@mcp.tool
def test_embedded_resource():
    """Returns a resource."""
    return embedded("test://embedded-resource", "This is an embedded resource content.")


@mcp.tool
def test_multiple_content_types():
    """Returns several blocks."""
    data = embedded("test://mixed-content-resource", '{"value":123}', "application/json")
    return ["Multiple content types test:", Image(PNG, "image/png"), data]


@mcp.tool(name="test_logging_tool")
@mcp.tool
def test_tool_with_logging(ctx: Context) -> str:
    """Logs three times."""
    for step in ("execution started", "processing data", "execution completed"):
        ctx.log(f"Tool {step}")
        time.sleep(0.05)
    return "Logged."


@mcp.tool
async def test_tool_with_progress(ctx: Context) -> str:
    """Reports progress three times."""
    for done in (0, 50, 100):
        ctx.progress(done, 100)
        await asyncio.sleep(0.05)
    return "Done."


@mcp.tool
async def test_reconnection(ctx: Context) -> str:
    """Answers on a stream that can be resumed."""
    ctx.log("Starting")
    await asyncio.sleep(0.1)
    return "Done."


@mcp.tool
def test_error_handling():
    """Fails."""
    raise ToolError("This tool intentionally returns an error for testing")


@mcp.tool(rerun=True)
def test_sampling(prompt: str, ctx: Context) -> str:
    """Asks the client's model."""
    return f"LLM response: {ctx.sample(prompt, max_tokens=100).text}"


@mcp.tool
def test_missing_capability(reply: Annotated[str, AskModel("Say hello")]) -> str:
    """Needs sampling."""
    return reply


@mcp.tool(rerun=True)
def test_elicitation(message: str, ctx: Context) -> str:
    """Asks the user."""
    return outcome(ctx, message, Account)


@mcp.tool(rerun=True)
def test_elicitation_sep1034_defaults(ctx: Context) -> str:
    """Asks with defaults."""
    return outcome(ctx, "Check these details", Defaults)


@mcp.tool(rerun=True)
def test_elicitation_sep1330_enums(ctx: Context) -> str:
    """Asks with every kind of choice."""
    return outcome(ctx, "Choose", ENUMS)


@mcp.tool(name="test_streaming_elicitation")
@mcp.tool
def test_input_required_result_elicitation(
    user_name: Annotated[Name, Ask("What is your name?", upfront=True)],
) -> str:
    """Greets the user."""
    return f"Hello, {user_name.name}!"


@mcp.tool(rerun=True)
async def test_input_required_result_sampling(ctx: Context) -> str:
    """Asks the client's model."""
    question = "What is the capital of France?"
    return ctx.sample(question, max_tokens=100, key="capital_question").text


@mcp.tool
def test_input_required_result_list_roots(client_roots: Annotated[list[Root], AskRoots()]) -> str:
    """Names the client's roots."""
    return ", ".join(root.uri for root in client_roots)


@mcp.tool(name="test_input_required_result_tampered_state")
@mcp.tool
def test_input_required_result_request_state(confirm: Annotated[Ok, Ask("Please confirm")]) -> str:
    """Runs only with valid state."""
    return f"state-ok: {confirm.ok}"


@mcp.tool
def test_input_required_result_multiple_inputs(
    user_name: Annotated[Name, Ask("What is your name?")],
    greeting: Annotated[str, AskModel("Generate a greeting", max_tokens=50)],
    client_roots: Annotated[list[Root], AskRoots()],
) -> str:
    """Asks three things at once."""
    return f"{greeting} {user_name.name}, with {len(client_roots)} roots"


@mcp.tool(rerun=True)
def test_input_required_result_multi_round(ctx: Context) -> str:
    """Asks two things in turn."""
    name = ctx.elicit("Step 1: What is your name?", Name, key="step1").name
    colour = ctx.elicit("Step 2: What is your favorite color?", Colour, key="step2").color
    return f"{name} likes {colour}"


@mcp.tool(rerun=True)
def test_input_required_result_capabilities(ctx: Context) -> str:
    """Asks only what the client can answer."""
    questions = [Ask("What is your name?", Name), AskModel("Say hello")]
    return str(ctx.ask(*filter(ctx.can_ask, questions)))


@mcp.tool(input_schema=CONTACT)
def json_schema_2020_12_tool(**contact) -> str:
    """Tool with JSON Schema 2020-12 features"""
    return str(contact)


@mcp.tool
def test_header(region: Annotated[str, mcp_header("Region")]) -> str:
    """Takes an argument that is repeated in a header."""
    return region


@mcp.tool
def test_trigger_tool_change() -> str:
    """Changes the list of tools."""
    mcp.tool(test_simple_text, name="passing")
    mcp.remove_tool("passing")
    return "Changed."


@mcp.tool
def test_trigger_prompt_change() -> str:
    """Changes the list of prompts."""
    mcp.prompt(test_simple_prompt, name="passing")
    mcp.remove_prompt("passing")
    return "Changed."


@mcp.resource("test://watched-resource")
@mcp.resource("test://static-text")
def static_text() -> str:
    """Some text."""
    return "This is the content of the static text resource."


@mcp.resource("test://static-binary", mime_type="image/png")
def static_binary() -> bytes:
    """An image."""
    return PNG


@mcp.resource("test://template/{id}/data")
def template(id: str) -> dict:
    """Data about an id."""
    return {"id": id, "templateTest": True, "data": f"Data for ID: {id}"}


@mcp.prompt
def test_simple_prompt():
    """Plain text."""
    return "This is a simple prompt for testing."


@mcp.prompt
def test_prompt_with_arguments(arg1: str, arg2: str):
    """Repeats its arguments."""
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


@mcp.completion("test_prompt_with_arguments", "arg1")
def words(value: str):
    return [word for word in ("paris", "park", "party") if word.startswith(value)]


@mcp.prompt
def test_prompt_with_embedded_resource(resourceUri: str):
    """Embeds a resource."""
    resource = embedded(resourceUri, "Embedded resource content for testing.")
    return [resource, "Please process the embedded resource above."]


@mcp.prompt
def test_prompt_with_image():
    """Shows an image."""
    return [Image(PNG, "image/png"), "Please analyze the image above."]


@mcp.prompt
def test_input_required_result_prompt(
    user_context: Annotated[Topic, Ask("What context should the prompt use?")],
):
    """Asks for its context."""
    return f"Use this context: {user_context.context}"


mcp.skills("skills")


# Tasks


class Sure(BaseModel):
    confirm: bool


@mcp.tool
def greet(name: str) -> str:
    """Greets at once."""
    return f"Hello, {name}!"


@mcp.tool(task=True)
async def slow_compute(seconds: float = 0, label: str = "") -> str:
    """Takes its time."""
    await asyncio.sleep(min(seconds, 60))
    return f"Computed {label}."


@mcp.tool(task="required")
def failing_job():
    """Ends with a tool error."""
    raise ToolError("The job has failed.")


@mcp.tool(task=True)
def protocol_error_job():
    """Ends with a JSON-RPC error."""
    raise McpError(-32603, "The job has broken down.")


@mcp.tool(task=True, rerun=True)
def confirm_delete(filename: str, ctx: Context) -> str:
    """Asks while it is a task."""
    return "Deleted." if ctx.elicit(f"Delete {filename}?", Sure).confirm else "Kept."


@mcp.tool(task=True, rerun=True)
def multi_input(ctx: Context) -> str:
    """Asks two things at once."""
    name, sure = ctx.ask(Ask("What is your name?", Name), Ask("Go ahead?", Sure))
    return f"{name.name}: {sure.confirm}"


@mcp.tool(task="required")
def test_tool_with_task(user_name: Annotated[Name, Ask("What is your name?")]) -> str:
    """Asks before it becomes a task."""
    return f"Hello, {user_name.name}!"
