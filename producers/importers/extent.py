"""Tells whether a JSON value ends within some text, without building it. Pure."""

_BLOCK = 1 << 16
_DEEPEST = 1000
_OTHER = bytes(set(range(256)) - set(b'[]{}"'))
_SIBLINGS = b"[]" * 32  # a replacement costs the same whatever its length
_SQUARE = bytes.maketrans(b"{}", b"[]")


def ends_within(text: str, start: int, end: int) -> bool:
    """Whether the value that opens at `start` closes before `end`.

    Parsing it could take twenty times its size in memory. True too for what is not worth following,
    which the parser refuses at once.
    """
    if text[start] not in "[{":
        return True
    depth, quoted, escaped = 0, False, False
    for at in range(start + 1, end, _BLOCK):
        block = b"\\" * escaped + text[at : min(at + _BLOCK, end)].encode("latin-1", "replace")
        if b"\\" in block:
            block = block.replace(b"\\\\", b"").replace(b'\\"', b"")
        escaped = block.endswith(b"\\")
        marks = block.translate(_SQUARE, _OTHER)
        # Two quotes side by side change nothing about which brackets are in a string.
        parts = marks.replace(b'""', b"").split(b'"') if b'"' in marks else [marks]
        brackets = b"".join(parts[quoted::2])
        quoted ^= len(parts) % 2 == 0
        brackets = brackets.replace(_SIBLINGS, b"")
        for _ in range(_DEEPEST):
            if brackets == (brackets := brackets.replace(b"[]", b"")):
                break
        closing = brackets.count(b"]")
        if closing > depth:
            return True
        depth += len(brackets) - 2 * closing
        if depth > _DEEPEST:
            return True
    return False
