"""Day-ahead dispatch of a power grid under uncertain wind, sun and load."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mlmc_stream.apps.dispatch.backtesting.run import backtest
    from mlmc_stream.apps.dispatch.factory import dispatch, load_case

__all__ = ["backtest", "dispatch", "load_case"]


def __getattr__(name: str) -> Any:
    # A worker imports this package for the kernel alone, and should not pay for the readers.
    if name in __all__:
        module = "backtesting.run" if name == "backtest" else "factory"
        return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
