"""The inner loops over COCO's run lengths. Mask i of a table has the runs `ends[starts[i] : starts[i + 1]]`."""

import numpy as np
from numba import njit

from bopkit.geometry.arrays import Array, Ints
from bopkit.geometry.compiled import kernel

_QUOTE, _COMMA, _BACKSLASH, _BRACKET, _ZERO, _SPACE, _U = b'",\\[0 u'
_MOST_BITS = 35


@njit(inline="always")
def _list_lengths(text: Array, lengths: Ints) -> int:
    """Parse a JSON list of whole numbers, and return how many there are, or 0 if it holds anything else."""
    count, number = 0, np.int64(0)
    for letter in text[1:-1]:
        digit = np.int64(letter) - _ZERO
        if 0 <= digit <= 9 and number >> _MOST_BITS == 0:
            number = 10 * number + digit
        elif letter == _COMMA:
            lengths[count], count, number = number, count + 1, np.int64(0)
        elif letter > _SPACE:
            return 0
    lengths[count] = number
    return count + 1


@njit(inline="always")
def _text_lengths(text: Array, lengths: Ints) -> int:
    """Do the same for a JSON string. A letter has five bits of a signed number, and a sixth if more letters follow."""
    count, number, bits, place = 0, np.int64(0), 0, 1
    while place < len(text) - 1:
        letter, place = np.int64(text[place]), place + 1
        if letter == _BACKSLASH:
            is_code, letter, place = text[place] == _U, np.int64(text[place]), place + 1
            if is_code:
                letter, place = np.int64(0), place + 4
                for digit in text[place - 4 : place]:
                    letter = 16 * letter + (digit & 15) + 9 * (digit >> 6)
            elif letter != _BACKSLASH:
                return 0
        code = letter - _ZERO
        if not 0 <= code < 64 or bits >= _MOST_BITS:
            return 0
        number, bits = number | (code & 31) << bits, bits + 5
        if code < 32:
            # From the fourth on, a number is the difference from the last but one.
            lengths[count] = number - ((code >> 4) << bits) + (lengths[count - 2] if count > 2 else 0)
            count, number, bits = count + 1, np.int64(0), 0
    return 0 if bits else count


@kernel
def parse_counts(data: Array, text_ends: Ints, pixels: Ints) -> tuple[Ints, Ints, Ints]:
    """Parse valid JSON values that lie end to end into `starts`, `ends` and the areas, which are -1 for a bad mask."""
    starts, areas, ends = np.zeros(len(pixels) + 1, np.int64), np.full(len(pixels), -1), np.empty(len(data), np.int64)
    for mask in range(len(pixels)):
        text, runs = data[text_ends[mask - 1] if mask else 0 : text_ends[mask]], ends[starts[mask] :]
        count = 0
        if text[0] == _BRACKET:
            count = _list_lengths(text, runs)
        elif text[0] == _QUOTE:
            count = _text_lengths(text, runs)
        total, area, least, most = 0, 0, 0, 0
        for run in range(count):
            least, most = min(least, runs[run]), max(most, runs[run])
            total, area = total + runs[run], area + (run & 1) * runs[run]
            runs[run] = total
        starts[mask + 1] = starts[mask] + count
        if least >= 0 and most <= total == pixels[mask] > 0:
            areas[mask] = area
    return starts, ends[: starts[-1]], areas


@kernel
def count_overlaps(starts: Ints, ends: Ints, masks: Ints, other_starts: Ints, other_ends: Ints, others: Ints) -> Ints:
    """Count the pixels that each of `masks` shares with its partner in `others`."""
    shared = np.zeros(len(masks), np.int64)
    for pair in range(len(masks)):
        run, stop = starts[masks[pair]] + 1, starts[masks[pair] + 1]
        other, other_stop = other_starts[others[pair]] + 1, other_starts[others[pair] + 1]
        while run < stop and other < other_stop:
            end, other_end = ends[run], other_ends[other]
            shared[pair] += max(0, min(end, other_end) - max(ends[run - 1], other_ends[other - 1]))
            run, other = run + 2 * (end <= other_end), other + 2 * (other_end <= end)
    return shared
