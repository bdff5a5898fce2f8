"""MUSA's symbols are CUDA's under another prefix."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..._backend.bindings import Table


def renamed(table: Table) -> Table:
    return {operation: ("mu" + symbol[2:], *types) for operation, (symbol, *types) in table.items()}
