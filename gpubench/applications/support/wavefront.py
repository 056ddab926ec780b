"""Sweeping a matrix of tiles that each need the tiles above and to the left."""

from collections.abc import Iterator


def antidiagonals(rows: int, columns: int, side: int) -> Iterator[tuple[int, int, int]]:
    """For each anti-diagonal of tiles in turn: its number, its first row of tiles, its tiles."""
    down, across = -(-rows // side), -(-columns // side)
    for diagonal in range(down + across - 1):
        first = max(0, diagonal - across + 1)
        yield diagonal, first, min(diagonal, down - 1) - first + 1
