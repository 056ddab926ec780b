"""Constants for CRC-32. Polynomials are reflected, as in zlib: bit 31 is x^0 and bit 0 is x^31."""

import functools
from typing import Any

import numpy as np

POLYNOMIAL = 0xEDB88320
ONE = 1 << 31
# The polynomial is primitive: x to this power is 1, which gives negative powers a meaning.
PERIOD = 2**32 - 1
SLICES = 8
POWERS = 64


def product(a: Any, b: Any) -> Any:
    """Modulo the polynomial, of ints or of arrays."""
    total = 0
    for bit in reversed(range(32)):
        total = total ^ b * (a >> bit & 1)
        b = _times_x(b)
    return total


def x_to_the(exponent: int) -> int:
    power = ONE
    for digit in f"{exponent % PERIOD:b}":
        power = product(power, power)
        power = _times_x(power) if digit == "1" else power
    return power


def falling_powers(count: int, step: int, last: int) -> np.ndarray:
    """Powers of x whose exponents fall by `step`, down to `last`."""
    powers, factor = np.array([x_to_the(last)], np.uint32), x_to_the(step)
    while powers.size < count:
        powers = np.concatenate([product(factor, powers), powers])
        factor = product(factor, factor)
    return powers[powers.size - count :]


def multiplying_tables(exponent: int) -> np.ndarray:
    """Each value of each byte of a word, times a power of x."""
    words = np.arange(256, dtype=np.uint32) << np.arange(0, 32, 8, dtype=np.uint32)[:, None]
    return product(x_to_the(exponent), words)


@functools.cache
def slicing_tables() -> np.ndarray:
    """The remainder of each byte that is followed by 0 to 7 zero bytes."""
    tables = np.empty((SLICES, 256), np.uint32)
    remainders = np.arange(256, dtype=np.uint32)
    for table in tables:
        for _ in range(8):
            remainders = _times_x(remainders)
        table[:] = remainders
    return tables


@functools.cache
def squared_powers() -> np.ndarray:
    """x^8, squared again and again."""
    powers = [x_to_the(8)]
    while len(powers) < POWERS:
        powers.append(product(powers[-1], powers[-1]))
    return np.array(powers, np.uint32)


def _times_x(polynomial: Any) -> Any:
    return (polynomial >> 1) ^ (polynomial & 1) * POLYNOMIAL
