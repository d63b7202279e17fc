"""Noticing when a project's code sets a variable that a library has already read.

That happens only under the fork server, which imports libraries before the code that uses them.
"""

import os
import sys
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from typing import Any

_Environ = type(os.environ)


@contextmanager
def noting_reads(names: set[str]) -> Iterator[None]:
    """Add to `names` each variable that is looked up."""

    def get(environ: Any, name: str) -> str:
        if sys._getframe(1).f_code.co_name not in ("__iter__", "copy"):  # These read them all.
            names.add(name)
        return _Environ.__getitem__(environ, name)

    with _overriding(__getitem__=get):
        yield


@contextmanager
def reporting_changes(names: Set[str], report: Callable[[str], None]) -> Iterator[None]:
    """Call `report` with the name of any of these variables that is given a new value."""

    def put(environ: Any, name: str, value: str) -> None:
        if name in names and environ.get(name) != value:
            report(name)
        _Environ.__setitem__(environ, name, value)

    with _overriding(__setitem__=put):
        yield


@contextmanager
def _overriding(**methods: Any) -> Iterator[None]:
    # Its class is changed, since modules hold the object itself.
    os.environ.__class__ = type(_Environ.__name__, (_Environ,), methods)
    try:
        yield
    finally:
        os.environ.__class__ = _Environ
