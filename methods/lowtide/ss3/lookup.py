"""Looks up many words or pairs of numbers at once, without a Python object for each."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from lowtide.compiled import compiled

Ints = NDArray[np.int64]

STOP, END = -1, -2
"""What `WordTable.read` gives for a full stop or a line end, and after each text."""

_SLOTS_PER_PAIR = 4
_SCATTER = -0x61C8864680B583EB  # 2^64 over the golden ratio: Fibonacci hashing
_HALF = 32  # bits
_PIECE = 8  # bytes, which fit one integer
_LOW = (1 << _HALF) - 1
_MARKS = {b".": STOP, b"\n": STOP, b"\0": END}
_GAP, _LETTER, _MARK = range(3)
_KINDS = bytes(
    _GAP if byte in b" ," else _MARK if bytes([byte]) in _MARKS else _LETTER for byte in range(256)
)


def pair_table(numbers: Mapping[tuple[int, int], int]) -> Ints:
    """Return a hash table for `number_of`. The numbers and each pair's first fit 31 bits.

    >>> table = pair_table({(3, 30): 1, (0, 10): 2})
    >>> [number_of(table, *pair) for pair in ((0, 10), (3, 10), (3, 30))]
    [2, 0, 1]
    """
    table = np.zeros((1 << (len(numbers) * _SLOTS_PER_PAIR).bit_length(), 2), np.int64)
    pairs = np.array([*numbers], np.int64).reshape(-1, 2)
    _fill(table, pairs, np.array([*numbers.values()], np.int64))
    return table


@compiled
def number_of(table: Ints, first: int, second: int) -> int:
    """Return a pair's number, or 0 if it has none."""
    number: int = table[_slot(table, first, second), 0] >> _HALF
    return number


@compiled
def _slot(table: Ints, first: int, second: int) -> int:
    """Return the row that has a pair, or the empty one where it belongs."""
    last = len(table) - 1
    mixed = (first * _SCATTER + second) * _SCATTER
    at = (mixed >> _HALF ^ mixed >> 48) & last  # Only the top bits depend on a word's last bytes.
    # One branch, which the processor foresees whether or not the pair is there.
    while min(table[at, 0] != 0, ((table[at, 1] ^ second) | (table[at, 0] & _LOW ^ first)) != 0):
        at = (at + 1) & last
    return at


@compiled
def _fill(table: Ints, pairs: Ints, numbers: Ints) -> None:
    for row in range(len(pairs)):
        at = _slot(table, pairs[row, 0], pairs[row, 1])
        table[at, 0], table[at, 1] = numbers[row] << _HALF | pairs[row, 0], pairs[row, 1]


class WordTable:
    """A table from words to numbers above 0. No word or text may hold a zero byte.

    >>> WordTable({b"sad": 1, b"sleepless": 2}).read([b"sad, sleeples. sleepless", b""]).tolist()
    [1, 0, -1, 2, -2, -2]
    """

    def __init__(self, numbers: Mapping[bytes, int]) -> None:
        # Each full piece of a word leads to a number, under which the next piece is looked up.
        pairs: dict[tuple[int, int], int] = {}
        for word, number in {**numbers, **_MARKS}.items():
            stem, rest = 0, word
            while len(rest) >= _PIECE:
                piece, rest = int.from_bytes(rest[:_PIECE], "little", signed=True), rest[_PIECE:]
                stem = pairs.setdefault((stem, piece), len(pairs) + 1)
            pairs[stem, int.from_bytes(rest, "little")] = number
        self._table = pair_table(pairs)

    def read(self, texts: Iterable[bytes]) -> Ints:
        """Return the number, or 0, of each word that spaces, commas and stops set apart."""
        line = b"\0".join([*texts, b" " * _PIECE])
        from_each_byte = np.ndarray(len(line) - _PIECE + 1, "<i8", line, strides=(1,))
        return _read(self._table, np.frombuffer(line.translate(_KINDS), np.uint8), from_each_byte)


@compiled
def _read(table: Ints, kinds: NDArray[np.uint8], from_each_byte: Ints) -> Ints:
    # Words end too irregularly for a branch, so each position is written and only edges are kept.
    edges, count, before = np.empty(len(kinds) + 1, np.uint32), np.uint64(0), np.uint8(_GAP)
    for at in range(len(kinds)):
        edges[count] = at
        count += np.uint64((kinds[at] != before) | (before == _MARK))
        before = kinds[at]
    numbers, found = np.empty(count, np.int64), 0
    starts = np.empty((count, 2), np.uint32)
    for at in range(np.int64(count) - 1):
        starts[found, 0], starts[found, 1] = edges[at], edges[at + 1]
        found += kinds[edges[at]] != _GAP
    for at in range(found):
        start, end, stem = np.int64(starts[at, 0]), np.int64(starts[at, 1]), 0
        while end - start >= _PIECE:
            stem, start = number_of(table, stem, from_each_byte[start]) or _LOW, start + _PIECE
        numbers[at] = number_of(table, stem, from_each_byte[start] & (1 << 8 * (end - start)) - 1)
    return numbers[:found]
