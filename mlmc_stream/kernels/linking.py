"""Functions that cost little to call from compiled code.

numba optimises a callee, wraps it for Python and makes machine code of it, then does it all again
within each caller. Here a callee stays LLVM source until the function that Python calls is built.
"""

from functools import cached_property
from typing import Any

from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher


class _Source(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """numba sets up its passes anew for each declaration too, which takes longer than they."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        """The caller does this, once it has linked everything."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _SourceCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        context = self.state.targetctx
        self.state.flags.no_compile = True
        self.state.library = _Source(context.codegen(), function.__qualname__)
        # numba finds a callee by its entry point, which need only be unique.
        result = super().compile_extra(function)._replace(entry_point=object())
        context.insert_user_function(result.entry_point, result.fndesc, [result.library])
        return result


class _Callee(CPUDispatcher):  # type: ignore[misc]
    def add_overload(self, result: Any) -> None:
        self.overloads[tuple(result.signature.args)] = result


class LinkedDispatcher(CPUDispatcher):  # type: ignore[misc]
    """Python calls it as any numba function. Compiled code links to its source instead."""

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self._callee)

    @cached_property
    def _callee(self) -> _Callee:
        options = self.targetoptions | {"no_cpython_wrapper": True}
        return _Callee(self.py_func, self.locals, options, _SourceCompiler)
