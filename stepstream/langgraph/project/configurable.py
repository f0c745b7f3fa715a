"""Makes up the `configurable` of a new run, from its request's body and some of its headers.

An app finds the keys of a run's `context` in `configurable` too. So the two are kept alike, or a
client could use one to get round a header, or round what a handler checks or sets in the other.
"""

import copy
from fnmatch import fnmatchcase
from typing import Any

from starlette.requests import Request

from stepstream.langgraph.project.config import HeaderPatterns
from stepstream.langgraph.protocol.access import Filter, Policy, Resource
from stepstream.runs import InputError

_BY_DEFAULT = ["x-*"]
_SECRET = ("authorization", "cookie", "x-api-key", "x-tenant-id", "x-service-key")
"""Only its whole name selects one of these, since a run's config is stored."""


class WithConfigurable:
    """A `Policy` that asks another, which it shows the `configurable` that a run is to have."""

    def __init__(self, policy: Policy, patterns: HeaderPatterns) -> None:
        self._policy = policy
        includes = patterns.include if patterns.includes is None else patterns.includes
        self._includes = [each.lower() for each in (_BY_DEFAULT if includes is None else includes)]
        self._excludes = [
            each.lower() for each in (patterns.excludes or []) + (patterns.exclude or [])
        ]
        self._excludes += [name for name in _SECRET if name not in self._includes]

    def _is_selected(self, name: str) -> bool:
        is_included = any(fnmatchcase(name, pattern) for pattern in self._includes)
        return is_included and not any(fnmatchcase(name, pattern) for pattern in self._excludes)

    async def authorize(
        self, request: Request, resource: Resource, action: str, value: dict[str, Any]
    ) -> Filter:
        if action != "create_run":
            return await self._policy.authorize(request, resource, action, value)
        given = value["kwargs"]
        config, context = dict(given["config"] or {}), given["context"]
        own, shared = config.get("configurable") or {}, context if isinstance(context, dict) else {}
        if not isinstance(own, dict):
            raise InputError("`config.configurable` must be an object.")
        headers = {name: text for name, text in request.headers.items() if self._is_selected(name)}
        shared |= {name: headers[name] for name in headers.keys() & shared.keys()}
        before = copy.deepcopy(shared)
        given["config"] = config | {"configurable": own | copy.deepcopy(shared) | headers}
        where = await self._policy.authorize(request, resource, action, value)
        if before:
            _keep_alike(
                before, value["kwargs"]["config"]["configurable"], value["kwargs"]["context"]
            )
        return where


def _keep_alike(
    before: dict[str, Any], configurable: dict[str, Any], context: dict[str, Any]
) -> None:
    """Do to each what a handler has done to the other, for the keys that both had `before`."""
    for name, was in before.items():
        if name not in configurable or name not in context:
            configurable.pop(name, None)
            context.pop(name, None)
        elif configurable[name] != was:
            context[name] = configurable[name]
