"""From a JSON array of node names to rows and back, without a Python string for each.

Decoding 5,000 names and looking them up in a dict takes longer than all the rules together.
"""

import re
from collections.abc import Mapping
from zlib import crc32

import numpy as np

from extender.cache.columns import Array

_MAX_WORDS = 32  # A name has at most 253 bytes, and its key three more.
_MULTIPLIERS = np.random.default_rng(0).integers(2**64, size=_MAX_WORDS, dtype=np.uint64) | 1
_SLOTS_PER_ROW = 64  # So that fewer than one name in a hundred loses its slot to another.
_FEW = 600  # Up to here, the fixed cost of `each_with` is more than it saves.
_OPEN, _COMMA, _CLOSE = b"[,]"
_PYTHON_STYLE = re.compile(rb'\["[^"]{1,253}", "')
_VACANT = np.frombuffer(b"," * 8, np.uint64)[0]  # No key ends so, since it has only one comma.


class NameIndex:
    """The hash only guesses a row. The bytes are then compared, and `rows` settles the wrong guesses.

    A name's key is a comma and the name in quotes, with zeros in front to make all keys equally long.
    """

    def __init__(self, rows: Mapping[str, int]) -> None:
        self._rows = rows
        self.names: Array = np.zeros(0, object)  # By row.
        self.hashes: Array = np.zeros(0, np.uint32)  # By row, and the same in every process.
        self._lengths: Array = np.zeros(0, np.intp)  # By row: of the name in quotes.
        self._written: tuple[bytes, Array] | None = None  # The last array, and its rows.
        self._keys: Array = np.zeros((0, 1), np.uint64)  # By row.
        self._rebuild(0, 1)

    def grow(self, size: int) -> None:
        self.names = np.pad(self.names, (0, size - len(self.names)))
        self.hashes = np.pad(self.hashes, (0, size - len(self.hashes)))
        self._lengths = np.pad(self._lengths, (0, size - len(self._lengths)))
        self._rebuild(size, self._keys.shape[1])

    def add(self, name: str, row: int) -> None:
        key = b',"%b"' % name.encode()
        if len(key) > self._width:
            self._rebuild(len(self._keys), -(-len(key) // 8))
        self.names[row], self.hashes[row], self._lengths[row] = name, crc32(key), len(key) - 1
        self._keys[row] = np.frombuffer(key.rjust(self._width, b"\0"), np.uint64)
        self._slots[self._hash(self._keys[row : row + 1])] = row

    def remove(self, row: int) -> None:
        self.names[row], self._keys[row] = 0, _VACANT
        self._written = None

    def array(self, rows: Array) -> bytes:
        """The opposite of `find`. Prioritize is called with the array that filter returned, so the last one is kept."""
        array = b"".join((b"[", self.joined(rows, ",")[:-1], b"]"))
        self._written = array, rows
        return array

    def joined(self, rows: Array, text: str) -> memoryview:
        """Each name in quotes, and the text after it."""
        if len(rows) > _FEW:
            encoded = text.encode()
            return self.each_with(rows, np.frombuffer(encoded, f"V{len(encoded)}"), len(encoded))
        names = f'"{text}"'.join(self.names.take(rows).tolist())
        return memoryview(f'"{names}"{text}'.encode() if names else b"")

    def each_with(self, rows: Array, texts: Array, lengths: Array | int) -> memoryview:
        """The same for one row or more, each with a text of its own. A text one byte short starts with `"`."""
        ends = (self._lengths.take(rows) + lengths).cumsum()
        margin = max(self._width, texts.itemsize)
        out = np.empty(margin + ends.item(-1), np.uint8)
        # numpy assigns in order. So from the last key to the first, each overwrites the zeros of the one after it.
        keys = self._keys.take(rows[::-1], 0).view(self._window).ravel()
        _ending_at(out, self._window, margin)[(ends - lengths)[::-1].copy()] = keys
        _ending_at(out, texts.dtype, margin)[ends] = texts
        return out.data[margin:]

    def find(self, text: bytes, start: int, end: int) -> Array | None:
        """The rows of the array `text[start:end]`.

        None unless it is JSON as Go or Python writes it, and the names are known and not too many.
        """
        if self._written and end - start == len(self._written[0]) and text.startswith(self._written[0], start):
            return self._written[1]
        if end - start > (self._width + 2) * len(self._rows) or text[start] != _OPEN or text[end - 1] != _CLOSE:
            return None
        if start < self._width or _PYTHON_STYLE.match(text, start):
            text = bytes(self._width) + text[start:end].replace(b'", "', b'","')
            start, end = self._width, len(text)
        is_edge = np.frombuffer(text, np.uint8, end - start, start) == _COMMA
        is_edge[0] = is_edge[-1] = True
        edges = is_edge.nonzero()[0]
        if len(edges) > len(self._rows) + 1:
            return None

        # From each comma up to the next, so that no byte goes unchecked. The first name has none, and is looked up.
        ends = edges[1:]
        keys = _ending_at(text, self._window, start)[ends].view(np.uint64).reshape(len(ends), -1)
        keys &= self._masks.take(ends - edges[:-1], 0, mode="clip")
        rows: Array = self._slots.take(self._hash(keys)).astype(np.intp)
        words = keys.shape[1]
        for index in {word // words for word in (self._keys.take(rows, 0) != keys).ravel().nonzero()[0].tolist()}:
            quoted = text[start + edges.item(index) + 1 : start + ends.item(index)].decode("latin-1")
            row = self._rows.get(quoted[1:-1])
            if row is None or not quoted[0] == quoted[-1] == '"':
                return None
            rows[index] = row
        return rows

    def _hash(self, keys: Array) -> Array:
        slots: Array = (keys @ self._multipliers >> self._shift).view(np.int64)
        return slots

    def _rebuild(self, size: int, words: int) -> None:
        self._keys = np.pad(self._keys, ((0, size - len(self._keys)), (words - self._keys.shape[1], 0)))
        self._width, self._multipliers = 8 * words, _MULTIPLIERS[:words]
        self._window = np.dtype(f"V{self._width}")
        masks = np.tri(self._width + 1, self._width, -1, np.uint8)[:, ::-1] * np.uint8(255)
        self._masks = np.ascontiguousarray(masks).view(np.uint64)  # By the length of a key.
        bits = (max(size, 1) * _SLOTS_PER_ROW).bit_length()
        self._shift = np.uint64(64 - bits)
        self._slots = np.zeros(1 << bits, np.min_scalar_type(size))
        self._keys[self.names == 0] = _VACANT
        used = self.names.nonzero()[0]
        self._slots[self._hash(self._keys[used])] = used


def _ending_at(data: bytes | Array, window: np.dtype[np.void], start: int) -> Array:
    """At each index, the window's width of bytes that end so far after `start`."""
    return np.ndarray(len(data) - start + 1, window, data, start - window.itemsize, (1,))
