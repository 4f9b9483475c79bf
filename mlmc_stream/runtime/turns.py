"""Who goes next when several runs want the same thing: earliest deadline, then least served."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from time import monotonic
from weakref import WeakKeyDictionary

import anyio

# How much unused time a run may save up, so that an idle one cannot later take everything.
_CREDIT_SECONDS = 0.25


@dataclass(eq=False)
class Share:
    """One run's standing on a scheduler. Times are those of `time.monotonic`."""

    due: float = math.inf
    """When its oldest unanswered update must have a plan."""
    hurry: float = math.inf
    """From when its method should publish a plan as soon as it can."""


AT_ONCE = Share(due=-math.inf)
"""For short work that someone waits on, however far behind the runs may be."""


@dataclass(eq=False)
class _Claim:
    share: Share
    granted: anyio.Event = field(default_factory=anyio.Event)


class Turns:
    """Lets `capacity` holders in at a time. One that stays past `patience` no longer counts."""

    def __init__(self, capacity: int, patience: float = math.inf) -> None:
        self.capacity, self._patience = capacity, patience
        self._claims: list[_Claim] = []
        self._holders: dict[_Claim, float] = {}
        self._served: WeakKeyDictionary[Share, float] = WeakKeyDictionary()
        self._least_served = 0.0

    @property
    def waiting(self) -> int:
        return len(self._claims)

    @asynccontextmanager
    async def turn(self, share: Share) -> AsyncIterator[None]:
        claim = _Claim(share)
        served = self._served.get(share, 0.0)
        self._served[share] = max(served, self._least_served - _CREDIT_SECONDS)
        self._claims.append(claim)
        try:
            self._grant()
            while not claim.granted.is_set():
                with anyio.move_on_after(self._patience):
                    await claim.granted.wait()
                self._grant()
            yield
        finally:
            if claim.granted.is_set():
                self._served[share] += monotonic() - self._holders.pop(claim)
            else:
                self._claims.remove(claim)
            self._grant()

    def _grant(self) -> None:
        now = monotonic()
        recent = sum(now - since < self._patience for since in self._holders.values())
        for _ in range(min(self.capacity - recent, len(self._claims))):
            claim = min(self._claims, key=lambda one: (one.share.due, self._served[one.share]))
            if claim.share.due == math.inf:
                self._least_served = max(self._least_served, self._served[claim.share])
            self._claims.remove(claim)
            self._holders[claim] = now
            claim.granted.set()
