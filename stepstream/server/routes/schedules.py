"""Makes, lists, reads and removes the schedules of a request's user."""

from datetime import timedelta

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from stepstream.concurrency import off_loop
from stepstream.errors import GraphError
from stepstream.extend import parse_duration, plain_json
from stepstream.runs import (
    InputError,
    NotFoundError,
    ScheduleInfo,
    find_schedule,
    heavy_reads,
    page_of_schedules,
)
from stepstream.server.http.problems import JsonResponse
from stepstream.server.routes.api import Api, user_of
from stepstream.server.routes.models import NewSchedule, ScheduleList, SchedulesQuery
from stepstream.server.routes.table import Operation, RouteTable

routes = RouteTable()


@routes.add("GET /schedules", Operation("listSchedules", "The schedules", ScheduleList))
async def list_schedules(api: Api, request: Request, query: SchedulesQuery) -> Response:
    user = user_of(request)
    async with heavy_reads.slot(user):
        page, cursor = await page_of_schedules(api.runs.store, user, query.after, query.limit)
        shown = [_shown(api, schedule) for schedule in page]
        return await off_loop(JsonResponse, ScheduleList(shown, cursor is not None, cursor))


@routes.add(
    "PUT /schedules/{name}",
    Operation("putSchedule", "Make or change a schedule", ScheduleInfo, (404, 409)),
)
async def put_schedule(api: Api, request: Request, body: NewSchedule) -> Response:
    modes = [body.modes] if isinstance(body.modes, str) else body.modes
    api.check_request(body.graph, body.input, modes, body.metadata)
    schedule = await api.runs.schedule(
        request.path_params["name"],
        body.graph,
        body.input,
        cron=body.cron,
        every=None if body.every is None else _interval(body.every),
        tz=body.tz,
        thread=body.thread,
        modes=modes,
        metadata=plain_json(body.metadata),
        user=user_of(request),
    )
    return JsonResponse(_shown(api, schedule))


@routes.add(
    "GET /schedules/{name}",
    Operation("getSchedule", "A schedule, with its next and last run", ScheduleInfo, (404,)),
)
async def read_schedule(api: Api, request: Request) -> Response:
    name = request.path_params["name"]
    schedule = await find_schedule(api.runs.store, name, user_of(request))
    if schedule is None:
        raise _no_schedule(name)
    return JsonResponse(_shown(api, schedule))


@routes.add(
    "DELETE /schedules/{name}", Operation("deleteSchedule", "Remove a schedule", None, (404,))
)
async def delete_schedule(api: Api, request: Request) -> Response:
    name = request.path_params["name"]
    if not await api.runs.unschedule(name, user_of(request)):
        raise _no_schedule(name)
    return Response(status_code=204)


def _interval(every: float | str) -> timedelta:
    try:
        return parse_duration(every) if isinstance(every, str) else timedelta(seconds=every)
    except GraphError as error:
        raise InputError(f"`every` is wrong: {error}") from None


def _shown(api: Api, schedule: ScheduleInfo) -> ScheduleInfo:
    """`schedule` as the client may see it, which for its last run is as for any run."""
    last = schedule.last_run
    return schedule if last is None else replace(schedule, last_run=api.shown(last))


def _no_schedule(name: str) -> NotFoundError:
    return NotFoundError(f"There is no schedule {name!r}.")
