"""Distributions, transforms and kernels from other packages."""

from __future__ import annotations

_registered: list[object] = []


def in_use() -> bool:
    """Whether any outside distribution or transform is registered."""
    return bool(_registered)
