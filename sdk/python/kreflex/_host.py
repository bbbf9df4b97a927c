"""Connects the SDK to the real host in wasm, or to a test's host."""

from collections.abc import Callable
from typing import Any, Literal


class QueryError(Exception):
    """A query failed. The message starts with the reason."""

    @property
    def reason(self) -> Literal["denied", "invalid", "unavailable"]:
        if str(self).startswith("denied:"):
            return "denied"
        return "invalid" if str(self).startswith("invalid:") else "unavailable"


def _absent(name: str, request: Any) -> Any:
    raise QueryError(
        "unavailable: there is no host here; "
        "query inside filter or trigger, or use kreflex.testing.host in a test"
    )


ask: Callable[[str, Any], Any] = _absent
"""Takes a query's name and its argument, and returns the parsed response."""
