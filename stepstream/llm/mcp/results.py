"""An MCP tool's result as a `Message`."""

from mcp import types

from stepstream.llm.files import data_url
from stepstream.llm.messages import Message
from stepstream.llm.tools.results import as_text

# A result stays in the conversation, so one that a provider refuses would fail every later request.
_IMAGES_FOR_ANY_PROVIDER = frozenset({"image/gif", "image/jpeg", "image/png", "image/webp"})


def message_of(result: types.CallToolResult) -> Message:
    """The result's text and images. Other binary data is named in the text, and left out."""
    texts: list[str] = []
    images: list[str] = []
    for block in result.content:
        item = block.resource if isinstance(block, types.EmbeddedResource) else block
        if isinstance(item, types.TextContent | types.TextResourceContents):
            texts.append(item.text)
        elif isinstance(item, types.ResourceLink):
            texts.append(f"{item.name}: {item.uri}")
        elif item.mime_type in _IMAGES_FOR_ANY_PROVIDER:
            data = item.blob if isinstance(item, types.BlobResourceContents) else item.data
            images.append(data_url(item.mime_type, data))
        else:
            texts.append(f"[The result has {item.mime_type or 'binary'} data, which is not shown.]")
    if not texts and result.structured_content is not None:
        texts.append(as_text(result.structured_content))
    return Message("tool", "\n".join(texts), images=tuple(images), is_error=result.is_error)
