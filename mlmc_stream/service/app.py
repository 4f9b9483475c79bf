"""The HTTP application: the token, errors as sentences, metrics and probes."""

import secrets
from http import HTTPStatus
from importlib.metadata import version
from typing import Annotated

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from mlmc_stream.core.errors import Error
from mlmc_stream.service import limits
from mlmc_stream.service.bodies import answer
from mlmc_stream.service.exposition import MEDIA_TYPE, as_text
from mlmc_stream.service.jobs import Jobs
from mlmc_stream.service.metrics import service_families
from mlmc_stream.service.routes import router

Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def create_app(jobs: Jobs, token: str, *, is_loopback: bool) -> FastAPI:
    async def check_token(credentials: Credentials) -> None:
        given = credentials.credentials if credentials else ""
        if not secrets.compare_digest(given.encode(), token.encode()):
            message = "Send the service's token, as `Authorization: Bearer TOKEN`."
            raise limits.Refusal(HTTPStatus.UNAUTHORIZED, message)

    app = FastAPI(title="mlmc-stream", version=version("mlmc-stream"), redoc_url=None)
    app.state.jobs = jobs
    app.include_router(router, dependencies=[Depends(check_token)])
    app.add_exception_handler(Error, _refuse)
    app.add_exception_handler(RequestValidationError, _refuse)

    @app.get(
        "/metrics",
        response_class=PlainTextResponse,
        dependencies=[] if is_loopback else [Depends(check_token)],
    )
    async def metrics() -> Response:
        """For Prometheus. It needs the token unless the service is bound to loopback."""
        return Response(as_text(service_families(jobs)), media_type=MEDIA_TYPE)

    @app.get("/healthz")
    async def is_alive() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/readyz", responses={503: {"description": "Loading its jobs, or stopping."}})
    async def is_ready(response: Response) -> dict[str, str]:
        if not jobs.is_ready:
            response.status_code = HTTPStatus.SERVICE_UNAVAILABLE
        return {"status": "ok" if jobs.is_ready else "not ready"}

    return app


async def _refuse(request: Request, error: Exception) -> Response:
    status = error.status if isinstance(error, limits.Refusal) else HTTPStatus.UNPROCESSABLE_ENTITY
    detail = str(error)
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        detail = f"The {fault['loc'][-1]} is not valid: {fault['msg']}."
    response = await answer(request, {"detail": detail}, status)
    if status == HTTPStatus.UNAUTHORIZED:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
