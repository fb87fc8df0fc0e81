"""Short summaries of scans that survive being saved again, as a digest of the bytes does not."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
from scipy.spatial.distance import cdist

PREFIX = "sketch1:"
SIZE = 61  # a prime, so that no axis of an array lines up with it
# A scan is known again when it is this near, with 1.41 between unrelated ones,
NEAR = 0.6
# and this much nearer than the fifth nearest. Registered brains are all alike, to a varying degree.
# In public cohorts, copies and T1w rescans came to at most 0.32 of that, and strangers to at least 0.78.
NEARER = 0.5
NEIGHBOUR = 4
ROUNDING = 0.01
BLOCK = 512  # so many sketches are compared with all others
TREES = 16  # a near copy shares a block in four of ten, even among 12,500 scans


@lru_cache(4)
def _signs(count: int) -> np.ndarray:
    """From a hash, which no version of NumPy can change."""
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128(b"sketch").digest(count // 8), np.uint8))
    return bits.astype(np.int8) * 2 - 1


def sketch(values: np.ndarray) -> str:
    """A random projection of the values, centred and scaled to length 1. It roughly keeps distances."""
    flat = np.zeros(-(-values.size // SIZE) * SIZE)
    centred = flat[: values.size]
    centred[:] = values.ravel()
    centred -= centred.mean()
    length = np.linalg.norm(centred) or 1.0
    flat *= _signs(max(2**17, 1 << flat.size.bit_length()))[: flat.size]
    return PREFIX + (flat.reshape(-1, SIZE).sum(axis=0) / length).astype("<f2").tobytes().hex()


def is_sketch(digest: str) -> bool:
    return digest.startswith(PREFIX) and len(digest) == len(PREFIX) + 4 * SIZE


def _points(sketches: Sequence[str]) -> np.ndarray:
    packed = bytes.fromhex("".join(text.removeprefix(PREFIX) for text in sketches))
    return np.frombuffer(packed, "<f2").reshape(-1, SIZE).astype(float)


def _blocks(
    new: np.ndarray, known: np.ndarray, points: np.ndarray, random: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The leaves of a random projection tree (Dasgupta and Freund, 2008). Near points mostly share one."""
    if min(len(new), len(known)) <= BLOCK:
        yield new, known
        return
    direction = random.normal(size=SIZE)
    middle = np.median(points[known] @ direction)
    new_below = points[new] @ direction < middle
    known_below = points[known] @ direction < middle
    yield from _blocks(new[new_below], known[known_below], points, random)
    yield from _blocks(new[~new_below], known[~known_below], points, random)


def same_scans(new: Iterable[str], known: Iterable[str]) -> dict[str, set[str]]:
    """For each sketch among the `new` digests, those among the `known` that are of the same scan."""
    new = sorted(set(filter(is_sketch, new)))
    known = sorted(set(filter(is_sketch, known)))
    if not (new and known):
        return {}
    sketches = new + known
    points = _points(sketches)
    indices = np.arange(len(points))
    random = np.random.default_rng(0)
    found: dict[str, set[str]] = {text: set() for text in new}
    for _ in range(TREES if min(len(new), len(known)) > BLOCK else 1):
        for rows, columns in _blocks(indices[: len(new)], indices[len(new) :], points, random):
            distances = cdist(points[rows], points[columns])
            rank = min(NEIGHBOUR, len(columns) - 1)
            limits = NEARER * np.partition(distances, rank)[:, [rank]] if rank else ROUNDING
            for row, column in np.argwhere(distances <= np.minimum(limits, NEAR)):
                found[sketches[rows[row]]].add(sketches[columns[column]])
    return found
