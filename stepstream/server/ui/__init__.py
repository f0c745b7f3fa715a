"""Serves graphs to chat UIs, in the protocols of AG-UI and of the AI SDK."""

from stepstream.server.ui.response import StreamResponse, read_turn
from stepstream.server.ui.translator import UI_MODES
from stepstream.server.ui.turn import Turn

__all__ = ["UI_MODES", "StreamResponse", "Turn", "read_turn"]
