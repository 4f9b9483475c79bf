"""The routes under /v1."""

import json
from collections.abc import AsyncIterator
from contextlib import suppress
from http import HTTPStatus
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Depends, Path, Query, Request, Response
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.types import Receive, Scope, Send

from mlmc_stream.apps.document import Document, Solve
from mlmc_stream.service import limits
from mlmc_stream.service.bodies import JSON, MSGPACK, answer, read_body
from mlmc_stream.service.job import ServedJob
from mlmc_stream.service.jobs import Jobs
from mlmc_stream.service.schemas import Fault, JobView, JobWithDocument, PlanView, Version

router = APIRouter(
    prefix="/v1/jobs",
    responses={
        "4XX": {"model": Fault, "description": "Refused; nothing has changed."},
        503: {"model": Fault, "description": "The service is stopping."},
        507: {"model": Fault, "description": "The disk is full; nothing has changed."},
    },
)


class _EventStream(EventSourceResponse):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(TimeoutError):  # A reader who stalls is dropped, through no fault of ours.
            await super().__call__(scope, receive, send)


async def _jobs(request: Request) -> Jobs:
    jobs: Jobs = request.app.state.jobs
    return jobs


AllJobs = Annotated[Jobs, Depends(_jobs)]
Name = Annotated[str, Path(pattern=limits.NAME_PATTERN)]


async def _stream_slot(jobs: AllJobs) -> AsyncIterator[None]:
    with jobs.stream_slot():
        yield


def _takes(schema: dict[str, Any]) -> dict[str, Any]:
    """Bodies are read by hand, after the token is checked and within the limits."""
    content = {media_type: {"schema": schema} for media_type in (JSON, MSGPACK)}
    return {"requestBody": {"required": True, "content": content}}


def _document_schema() -> dict[str, Any]:
    schema = Document.model_json_schema()
    del schema["$defs"]
    schema["properties"]["solve"] = Solve.model_json_schema()
    return schema | {"examples": [{"kind": "dispatch", "solve": {"budget": 1.0}}]}


def _with_document(job: ServedJob) -> dict[str, Any]:
    return job.view().model_dump() | {"document": job.record.document}


@router.get("", response_model=list[JobView])
async def list_jobs(request: Request, jobs: AllJobs) -> Response:
    return await answer(request, [job.view().model_dump() for job in jobs])


@router.put(
    "/{name}",
    response_model=JobWithDocument,
    responses={201: {"model": JobWithDocument, "description": "Created, and on disk."}},
    openapi_extra=_takes(_document_schema()),
)
async def create_job(
    request: Request, jobs: AllJobs, name: Name, replace: bool = False
) -> Response:
    """The same document again changes nothing; another is a 409 unless `replace` is true."""
    is_new = await jobs.create(name, await read_body(request), replace)
    status = HTTPStatus.CREATED if is_new else HTTPStatus.OK
    return await answer(request, _with_document(jobs[name]), status)


@router.get("/{name}", response_model=JobWithDocument)
async def read_job(request: Request, jobs: AllJobs, name: Name) -> Response:
    return await answer(request, _with_document(jobs[name]))


@router.delete("/{name}", status_code=HTTPStatus.NO_CONTENT)
async def remove_job(jobs: AllJobs, name: Name) -> None:
    await jobs.remove(name)


@router.patch("/{name}/data", response_model=Version, openapi_extra=_takes({"type": "object"}))
async def update_data(request: Request, jobs: AllJobs, name: Name) -> Response:
    """Replace the value of each key named. The answer comes once the update is on disk."""
    changes = await read_body(request)
    version = await jobs[name].update(changes)
    return await answer(request, json.dumps({"version": version}).encode())


@router.get("/{name}/data", response_model=dict[str, Any])
async def read_data(request: Request, jobs: AllJobs, name: Name) -> Response:
    """The header `Data-Version` has the version of these data."""
    run = await jobs[name].loaded()
    version, response = run.version, await answer(request, run.problem.data)
    response.headers["Data-Version"] = str(version)
    return response


@router.get("/{name}/plan", response_model=PlanView)
async def read_plan(
    request: Request,
    jobs: AllJobs,
    name: Name,
    version: Annotated[int, Query(ge=0, lt=2**63)] = 0,
    wait: Annotated[float, Query(ge=0, le=limits.WAIT_SECONDS)] = 0,
) -> Response:
    """The newest plan, if it is for `version` or later. Otherwise 408, after `wait` seconds.

    The header `Plan-Age` has the seconds since it was published.
    """
    job = jobs[name]
    if wait and not job.has_plan_for(version):
        with jobs.stream_slot():
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_cancel_on_disconnect, request, tasks.cancel_scope)
                await job.wait_for_plan(version, wait)
                tasks.cancel_scope.cancel()
    plan = job.plan_for(version)
    response = await answer(request, plan.body)
    response.headers["Plan-Age"] = f"{plan.age:.3f}"
    return response


async def _cancel_on_disconnect(request: Request, scope: anyio.CancelScope) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    scope.cancel()


@router.get("/{name}/plans", response_model=list[PlanView])
async def read_history(request: Request, jobs: AllJobs, name: Name) -> Response:
    """The last few plans, newest first."""
    plans = await jobs.shared.store.plans(jobs[name].record.id)
    return await answer(request, b"[%b]" % b",".join(plan.body for plan in plans))


@router.get(
    "/{name}/events", response_class=EventSourceResponse, dependencies=[Depends(_stream_slot)]
)
async def read_events(jobs: AllJobs, name: Name) -> EventSourceResponse:
    """Events named `plan` and `failure`. A slow reader gets the newest plan."""
    return _EventStream(_events(jobs[name]), send_timeout=limits.STALLED_READER_SECONDS)


async def _events(job: ServedJob) -> AsyncIterator[ServerSentEvent]:
    async for news in job.events():
        if isinstance(news, str):
            yield ServerSentEvent(json.dumps({"detail": news}), event="failure")
        else:
            yield ServerSentEvent(news.body.decode(), event="plan", id=str(news.version))
