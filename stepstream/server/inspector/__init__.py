"""The routes of the inspector."""

from starlette.routing import BaseRoute

from stepstream.server.api import Api


def routes(api: Api) -> list[BaseRoute]:
    return []
