"""Plain ustar members with no times or owners. `tarfile` spends ten times as long on each header."""

from collections.abc import Mapping

BLOCK = 512
END = bytes(2 * BLOCK)
LONGEST_NAME = 100
_MODE_AND_OWNER = b"0000444\0" + b"0000000\0" * 2
_TIME = b"00000000000\0"
_AFTER_CHECKSUM = (b"0" + bytes(100) + b"ustar\x0000").ljust(BLOCK - 156, b"\0")
_CONSTANT_SUM = sum(_MODE_AND_OWNER + _TIME + b" " * 8 + _AFTER_CHECKSUM)


def pack(key: str, members: Mapping[str, bytes]) -> bytes:
    """Make one sample's stretch of a tar."""
    pieces: list[bytes] = []
    for member, data in members.items():
        name, size = f"{key}.{member}".encode(), b"%011o\0" % len(data)
        checksum = b"%06o\0 " % (_CONSTANT_SUM + sum(name) + sum(size))
        pieces += name.ljust(LONGEST_NAME, b"\0"), _MODE_AND_OWNER, size, _TIME, checksum, _AFTER_CHECKSUM
        pieces += data, bytes(-len(data) % BLOCK)
    return b"".join(pieces)


def packed_size(data: bytes) -> int:
    """Count the bytes that a member takes, with its header and padding."""
    return BLOCK + len(data) + -len(data) % BLOCK


def unpack(key: str | None, data: bytes) -> dict[str, memoryview]:
    """Undo `pack`, without copying. With no `key`, the members may have any."""
    members, view, start = {}, memoryview(data), 0
    while start < len(data):
        owner, _, member = data[start : start + LONGEST_NAME].rstrip(b"\0").decode().partition(".")
        size = int(data[start + 124 : start + 135], 8)
        start += BLOCK
        if key not in (owner, None) or not 0 <= size <= len(data) - start:
            raise ValueError("the index and the tar disagree")
        members[member] = view[start : start + size]
        start += size + -size % BLOCK
    return members
