"""exp and log, to 13 digits.

NumPy's take one double at a time on processors without AVX-512, and were where the fits spent
most of their time. These are plain arithmetic, so the loops around them vectorise.
"""

import math

import numpy as np

from connharm.runtime.jit import kernel

LOG_TWO = math.log(2)
# Adding this rounds a number to a whole one, and leaves it in the low bits, biased as an exponent.
ROUNDER = 1.5 * 2**52 + 1023
ROUNDER_BITS = int(np.float64(1.5 * 2**52).view(np.int64))
# Moves the point at which a double's exponent steps from 1 to the root of 1/2.
CENTRING_BITS = int(np.float64(1).view(np.int64) - np.float64(0.5**0.5).view(np.int64))
EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))


@kernel(inline="always")
def exp(value: float) -> float:
    """2 to the nearest whole power, times a series in the rest. Beyond ±700 it is 0 or infinite."""
    rounded = value * (1 / LOG_TWO) + ROUNDER
    rest, series = value - (rounded - ROUNDER) * LOG_TWO, 0.0
    for coefficient in EXP_SERIES:
        series = series * rest + coefficient
    power = np.int64(np.float64(rounded).view(np.int64) << 52).view(np.float64)
    result = series * power if value < 700 else np.inf
    return 0.0 if value < -700 else result


@kernel(inline="always")
def _log(value: float) -> float:
    """For a positive, normal number: its exponent, and a series in its mantissa."""
    bits = np.float64(value).view(np.int64)
    exponent = (bits + CENTRING_BITS) >> 52
    mantissa = np.int64(bits - ((exponent - 1023) << 52)).view(np.float64)
    ratio, series = (mantissa - 1) / (mantissa + 1), 0.0
    for coefficient in ATANH_SERIES:
        series = series * (ratio * ratio) + coefficient
    power = np.int64(exponent + ROUNDER_BITS).view(np.float64) - ROUNDER
    return power * LOG_TWO + ratio * series


def logs_where_present(weights: np.ndarray) -> np.ndarray:
    """The logarithm of each weight, and 0 where it is 0."""
    logs = np.array(weights, dtype=float, order="C")
    _log_in_place(logs.reshape(-1))
    return logs


def times_exp(weights: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    """weights × exp(exponents), in the memory of ``exponents`` if that is contiguous."""
    result = np.ascontiguousarray(exponents)
    _times_exp_in_place(np.ascontiguousarray(weights).reshape(-1), result.reshape(-1))
    return result


@kernel(fastmath={"contract"})
def _log_in_place(values: np.ndarray) -> None:
    for cell in range(len(values)):
        values[cell] = _log(values[cell]) if values[cell] > 0 else 0.0


@kernel(fastmath={"contract"})
def _times_exp_in_place(weights: np.ndarray, exponents: np.ndarray) -> None:
    for cell in range(len(weights)):
        exponents[cell] = weights[cell] * exp(exponents[cell])
