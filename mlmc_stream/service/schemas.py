"""The answers of the HTTP interface, for its OpenAPI document."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

JobState = Literal["starting", "running", "idle", "failed"]


class Fault(BaseModel):
    detail: str


class Version(BaseModel):
    version: int


class JobView(BaseModel):
    name: str
    kind: str
    state: JobState
    ready: bool = Field(description="Whether its kernels have compiled.")
    version: int = Field(description="Of the newest data.")
    plan_version: int | None
    plan_status: str | None
    plan_age: float | None = Field(description="Seconds since the newest plan was published.")
    seed: int
    error: str | None
    warning: str | None


class JobWithDocument(JobView):
    document: dict[str, Any]


class PlanView(BaseModel):
    """A `Plan`, with its other fields too. A figure that is not known or not finite is null."""

    model_config = ConfigDict(extra="allow")

    x: list[float]
    fun: float | None
    fun_error: float | None
    gap: float | None
    success: bool
    status: str
    message: str
    version: int = Field(description="Of the data that it was made from.")
    published: float = Field(description="Seconds since 1970.")
    details: dict[str, Any]
