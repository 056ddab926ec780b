"""The beamformer's reference, a channel at a time, in float64."""

import numpy as np

SAMPLES_AT_A_TIME = 4096


def _complex(pairs: np.ndarray) -> np.ndarray:
    """(row, pol, antenna, 2) as complex (pol, row, antenna)."""
    return pairs.astype(np.float64).view(np.complex128)[..., 0].swapaxes(0, 1)


def power(voltages: np.ndarray, weights: np.ndarray, length: int) -> np.ndarray:
    """One channel's power, as (beam, bin)."""
    steering, step = _complex(weights), length * -(-SAMPLES_AT_A_TIME // length)
    parts = []
    for start in range(0, len(voltages), step):
        beams = steering @ _complex(voltages[start : start + step]).swapaxes(1, 2)
        detected = (beams.real**2 + beams.imag**2).sum(axis=0)
        parts.append(detected.reshape(len(weights), -1, length).sum(axis=2))
    return np.hstack(parts)


def total_power(voltages: np.ndarray, weights: np.ndarray, length: int) -> np.ndarray:
    """One channel's power summed over beams. As v* (W* W) v it never forms a beam, and is cheap."""
    steering, signal = _complex(weights), _complex(voltages)
    gram = steering.swapaxes(1, 2) @ steering.conj()
    return (
        np.einsum("pta,pta->t", signal @ gram, signal.conj()).real.reshape(-1, length).sum(axis=1)
    )
