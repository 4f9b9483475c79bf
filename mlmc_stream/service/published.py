"""A plan as it is stored and sent, and the figures that a restart recovers from it."""

import json
import math
import time
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from mlmc_stream.core.results import Level, Plan, Progress
from mlmc_stream.report.export import as_plain
from mlmc_stream.report.presentation import Gauge, presentation_of
from mlmc_stream.service.store import Published


def published(plan: Plan) -> Published:
    now = time.time()
    body = json.dumps(as_plain(plan) | {"published": now}, allow_nan=False, separators=(",", ":"))
    return Published(plan.version, plan.status, now, body.encode())


def gauges_of(details: Mapping[str, Any]) -> list[Gauge]:
    gauges = getattr(presentation_of(details), "gauges", None)
    return list(gauges(details)) if gauges else []


def progress_of(stored: Published) -> Progress:
    """Its work and steps are 0, since this process has spent none."""
    plan = json.loads(stored.body)
    levels = [[_figure(level, field.name) for field in fields(Level)] for level in plan["levels"]]
    return Progress(
        objective=_figure(plan, "fun"),
        objective_error=_figure(plan, "fun_error"),
        epsilon=math.nan,
        gap=_figure(plan, "gap"),
        levels=tuple(Level(*figures) for figures in levels),
        steps=0,
        work=0.0,
        seconds=math.nan,
        version=stored.version,
    )


def _figure(figures: dict[str, Any], name: str) -> Any:
    value = figures.get(name)
    return math.nan if value is None else value
