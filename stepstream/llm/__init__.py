"""Models, messages, tools, an agent and token budgets."""

from typing import TYPE_CHECKING

from stepstream.lazy import lazy_exports

if TYPE_CHECKING:
    from stepstream.llm.agents.agent import AgentState, agent
    from stepstream.llm.agents.approvals import APPROVAL_KEY, Decision
    from stepstream.llm.agents.client import (
        CLIENT_TOOL_KEY as CLIENT_TOOL_KEY,
        Client as Client,
        ClientResult as ClientResult,
        ContextItem as ContextItem,
        ToolOffer as ToolOffer,
        client_tool as client_tool,
        with_client_context,
        with_client_tools,
    )
    from stepstream.llm.agents.dispatch import tool_node
    from stepstream.llm.agents.model_node import ModelCall
    from stepstream.llm.agents.prompts import answer_open_calls
    from stepstream.llm.chat import ChatModel, Request, observe_models as observe_models
    from stepstream.llm.content import ContentPart
    from stepstream.llm.conversation import AddMessages as AddMessages, Messages, Remove
    from stepstream.llm.errors import ContextOverflowError, ModelError, RefusalError
    from stepstream.llm.fake import FakeModel
    from stepstream.llm.files import File
    from stepstream.llm.mcp.tools import McpTools, mcp_tools
    from stepstream.llm.messages import (
        Message,
        ToolCall,
        Usage,
        new_id as new_id,
        to_message as to_message,
    )
    from stepstream.llm.model import Model
    from stepstream.llm.observing import tool_observers as tool_observers
    from stepstream.llm.output import OUTPUT_TAG as OUTPUT_TAG
    from stepstream.llm.reply import Reply
    from stepstream.llm.summary import Shortened, Summarizer, Summary, summarize
    from stepstream.llm.tokens.budget import Budget
    from stepstream.llm.tokens.counting import BudgetError, count_tokens, fit
    from stepstream.llm.tokens.prices import Price, set_price
    from stepstream.llm.tools.injected import InjectedState
    from stepstream.llm.tools.results import (
        as_text as as_text,
        failure_of as failure_of,
        mended as mended,
        result_of as result_of,
    )
    from stepstream.llm.tools.tool import Tool, ToolError, as_tool
    from stepstream.llm.transcript import Transcript

__all__ = [
    "APPROVAL_KEY",
    "AgentState",
    "Budget",
    "BudgetError",
    "ChatModel",
    "ContentPart",
    "ContextOverflowError",
    "Decision",
    "FakeModel",
    "File",
    "InjectedState",
    "McpTools",
    "Message",
    "Messages",
    "Model",
    "ModelCall",
    "ModelError",
    "Price",
    "RefusalError",
    "Remove",
    "Reply",
    "Request",
    "Shortened",
    "Summarizer",
    "Summary",
    "Tool",
    "ToolCall",
    "ToolError",
    "Transcript",
    "Usage",
    "agent",
    "answer_open_calls",
    "as_tool",
    "count_tokens",
    "fit",
    "mcp_tools",
    "set_price",
    "summarize",
    "tool_node",
    "with_client_context",
    "with_client_tools",
]

if not TYPE_CHECKING:  # or a type checker would let any misspelt name pass
    __getattr__ = lazy_exports(
        __name__,
        {
            "stepstream.llm.agents.agent": "AgentState agent",
            "stepstream.llm.agents.approvals": "APPROVAL_KEY Decision",
            "stepstream.llm.agents.client": (
                "CLIENT_TOOL_KEY Client ClientResult ContextItem ToolOffer client_tool "
                "with_client_context with_client_tools"
            ),
            "stepstream.llm.agents.dispatch": "tool_node",
            "stepstream.llm.agents.model_node": "ModelCall",
            "stepstream.llm.agents.prompts": "answer_open_calls",
            "stepstream.llm.chat": "ChatModel Request observe_models",
            "stepstream.llm.content": "ContentPart",
            "stepstream.llm.conversation": "AddMessages Messages Remove",
            "stepstream.llm.errors": "ContextOverflowError ModelError RefusalError",
            "stepstream.llm.fake": "FakeModel",
            "stepstream.llm.files": "File",
            "stepstream.llm.mcp.tools": "McpTools mcp_tools",
            "stepstream.llm.messages": "Message ToolCall Usage new_id to_message",
            "stepstream.llm.model": "Model",
            "stepstream.llm.observing": "tool_observers",
            "stepstream.llm.output": "OUTPUT_TAG",
            "stepstream.llm.reply": "Reply",
            "stepstream.llm.summary": "Shortened Summarizer Summary summarize",
            "stepstream.llm.tokens.budget": "Budget",
            "stepstream.llm.tokens.counting": "BudgetError count_tokens fit",
            "stepstream.llm.tools.injected": "InjectedState",
            "stepstream.llm.tokens.prices": "Price set_price",
            "stepstream.llm.tools.results": "as_text failure_of mended result_of",
            "stepstream.llm.tools.tool": "Tool ToolError as_tool",
            "stepstream.llm.transcript": "Transcript",
        },
    )
