"""The workflow tools as an MCP server."""

from importlib.metadata import version
from typing import Any

from stepstream.errors import missing_extra
from stepstream.workflow.errors import WorkflowError
from stepstream.workflow.guard import agent_tools
from stepstream.workflow.guard.conversation import Conversation

try:
    from mcp import types
    from mcp.server import Server
    from mcp.server.stdio import stdio_server
except ImportError as error:
    raise missing_extra("The MCP server", "mcp") from error

_INSTRUCTIONS = (
    "These tools move you through the user's workflow, while one is active. Each reply describes "
    "the node that you are at, and each refusal says what is allowed there."
)


def create_server(conversation: Conversation) -> Server[Any]:
    """A server for one conversation. Each call reads the workflow and its state afresh."""

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[*map(types.Tool.model_validate, agent_tools.descriptions())]
        )

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            reply = await agent_tools.call_tool(conversation, call.name, call.arguments or {})
        except WorkflowError as refusal:
            return _result(str(refusal), is_error=True)
        return _result(reply.text, is_error=False)

    return Server(
        "stepstream-workflow",
        version=version("stepstream"),
        instructions=_instructions(conversation),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def serve(conversation: Conversation) -> None:
    """Serve on standard input and output, until the client closes them."""
    server = create_server(conversation)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _result(text: str, *, is_error: bool) -> types.CallToolResult:
    text = text.encode(errors="backslashreplace").decode()  # a path may not be UTF-8
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)


def _instructions(conversation: Conversation) -> str:
    try:
        standing = conversation.status().text
    except WorkflowError as error:
        standing = str(error)
    return f"{_INSTRUCTIONS}\n\nWhen this server started: {standing}"
