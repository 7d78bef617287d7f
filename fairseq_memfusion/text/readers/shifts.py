"""Tell a separator inside a sentence from a column that only some rows fill."""

from collections import Counter
from collections.abc import Iterable, Sequence

from fairseq_memfusion.text.readers.columns import telling_scripts
from fairseq_memfusion.text.readers.names import Order
from fairseq_memfusion.text.readers.reading import Reading


def _filled(row: Sequence[str]) -> int:
    """The width without empty cells at the end."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def _commonest(sizes: Iterable[int]) -> int:
    return Counter(sorted(sizes)).most_common(1)[0][0]  # a tie goes to the narrower


class Shifts:
    def __init__(
        self,
        head: Sequence[Sequence[str]],
        header: Sequence[str],
        order: Order,
        reading: Reading,
        has_tabs: bool,
        weight: int | None,
    ) -> None:
        self._order, self._has_tabs = order, has_tabs
        self._declared = max(len(reading.columns), 0 if weight is None else weight + 1)
        self._scripts = telling_scripts(reading.langs)
        # A tab inside a sentence is rare, so many wide rows are a column that may be left out. An
        # unquoted comma may be in most sentences.
        usual = (_commonest if has_tabs else min)([len(row) for row in head])
        self._width = max(len(header), self._declared, max(order) + 1, usual)
        wide = sum(len(row) > self._width for row in head)
        self._may_be_left_out = not header and wide > 2 + len(head) / 20
        self.filled = min(max(max(order) + 1, _commonest(map(_filled, head))), self._width)
        self.wide_lines: list[int] = []

    def is_shifted(self, line: int, row: Sequence[str]) -> bool:
        """Whether a side may be in another cell than its own, or cut in two."""
        if _filled(row) <= max(self.filled, self._declared):
            return False
        last = max(self._order)
        own, *later = (self._could_be_last_side(cell) for cell in row[last:])
        shifted = any(later) and not own and row[self._order[0]] != row[self._order[1]]
        shifted &= bool(self._scripts)
        if is_wide := len(row) > self._width:
            shifted |= not self._has_tabs or (any(later) and not self._may_be_left_out)
        if shifted or is_wide:
            self.wide_lines.append(line)
        return shifted

    def _could_be_last_side(self, cell: str) -> bool:
        side = self._order.index(max(self._order))
        return bool(cell.strip()) and all(
            bool(has(cell)) == (i == side) for i, has in self._scripts
        )
