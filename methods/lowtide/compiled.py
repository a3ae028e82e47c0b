"""Compiles plain loops with Numba, which is imported only when the first of them runs."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, update_wrapper
from hashlib import blake2b
from typing import Any, Generic, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_OPTIONS: Any = {"error_model": "numpy", "no_cfunc_wrapper": True}


class compiled(Generic[Arguments, Result]):
    """Decorates a function that Numba compiles at its first call, and then keeps on disk.

    Nothing checks its indexes, unless NUMBA_BOUNDSCHECK is set. Each new type or layout of an
    argument compiles it again, so its callers must agree on one. Arithmetic is IEEE's, in the order
    written, so that no result depends on what else is in a batch.
    """

    _options = _OPTIONS

    def __init__(self, function: Callable[Arguments, Result]) -> None:
        self._function: Any = function
        update_wrapper(self, function)

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        result: Result = self.dispatcher(*args, **kwargs)
        return result

    @cached_property
    def dispatcher(self) -> Any:
        from numba import njit

        # Numba names a cache after its function, and looks for changes only in that one's file.
        self._function.__qualname__ += "_" + blake2b(self._text().encode()).hexdigest()[:8]
        try:
            return njit(self._function, cache=True, **self._options)
        except RuntimeError:  # Neither the package's folder nor the user's cache can be written.
            return njit(self._function, **self._options)

    @cached_property
    def _numba_type_(self) -> Any:
        """Lets one compiled function call another, which is then cached as part of its caller."""
        from numba import njit

        # The type holds only a weak reference.
        self._inner = njit(self._function, **_OPTIONS | {"no_cpython_wrapper": True})
        return self._inner._numba_type_

    def _text(self) -> str:
        """Describe its code, with the numbers and the compiled functions that it names."""
        code = self._function.__code__
        named = map(self._function.__globals__.get, code.co_names)
        used = [
            each._text() if isinstance(each, compiled) else each
            for each in named
            if isinstance(each, compiled | int | float)
        ]
        return repr((code.co_code, code.co_consts, code.co_names, used, self._options))


class compiled_for_threads(compiled[Arguments, Result]):
    """The same, for a long loop that lets other threads run meanwhile."""

    _options = _OPTIONS | {"nogil": True}
