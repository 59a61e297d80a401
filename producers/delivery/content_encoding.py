"""Undoes a response's Content-Encoding, so that what is stored can be read and compressed."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module

from runreel.schemas.events import Step

_ZSTD_INPUT_BYTES = 1024  # four bytes can stand for 128 KiB
_BROTLI_INPUT_BYTES = 32  # a dozen can stand for 16 MiB


class TooLarge(Exception):
    """A response's body would be larger than the limit once it is decoded."""


def decoded(step: Step, limit: int) -> Step:
    """Decompress a step's response, keeping its pieces. Raises TooLarge past `limit` bytes.

    One that cannot be decoded stays as it was sent.
    """
    named = step.http and "content-encoding" in map(str.lower, step.http.headers[::2])
    encoding = step.http.header("content-encoding") if step.http and named else None
    if not (step.http and encoding and step.response):
        return step
    pieces, room = [], limit
    try:
        decode = _decoder(encoding.strip().lower(), limit)
        for piece in step.response_pieces():
            pieces.append(decode(piece))
            room -= len(pieces[-1])
            if room < 0:
                raise TooLarge
    except TooLarge:
        raise
    except Exception:  # the client meets the same bytes in replay, and fails the same way
        return step
    headers = [
        part
        for pair in step.http.header_pairs
        if pair[0].lower() not in ("content-encoding", "content-length")
        for part in pair
    ]
    return replace(
        step,
        response=b"".join(pieces),
        pieces=[len(piece) for piece in pieces] if step.pieces else [],
        http=replace(step.http, headers=headers),
    )


def _decoder(encoding: str, limit: int) -> Callable[[bytes], bytes]:
    """Make the decoder of an encoding. Clients ask for brotli and zstd only if they have them."""
    if encoding in ("gzip", "deflate"):
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)

        def inflate(piece: bytes) -> bytes:
            plain = inflater.decompress(piece, limit + 1)
            if inflater.unused_data:
                raise ValueError("more than one gzip member")
            return plain

        return inflate
    if encoding == "br":
        return _bounded_brotli(limit)
    if encoding == "zstd":
        decompressor = import_module("zstandard").ZstdDecompressor().decompressobj()
        return _in_small_inputs(decompressor.decompress, _ZSTD_INPUT_BYTES, limit)
    raise ValueError(encoding)


def _bounded_brotli(limit: int) -> Callable[[bytes], bytes]:
    decompressor = import_module("brotli").Decompressor()
    if not hasattr(decompressor, "can_accept_more_data"):  # before 1.2 it has no limit
        return _in_small_inputs(decompressor.process, _BROTLI_INPUT_BYTES, limit)

    def decode(piece: bytes) -> bytes:
        plain = bytes(decompressor.process(piece, output_buffer_limit=limit + 1))
        if len(plain) > limit:
            raise TooLarge
        return plain

    return decode


def _in_small_inputs(
    decode: Callable[[bytes], bytes], input_bytes: int, limit: int
) -> Callable[[bytes], bytes]:
    """Bound a decoder that takes no limit, by giving it too little at a time to make much."""

    def bounded(piece: bytes) -> bytes:
        plain = bytearray()
        for start in range(0, len(piece), input_bytes):
            plain += decode(piece[start : start + input_bytes])
            if len(plain) > limit:
                raise TooLarge
        return bytes(plain)

    return bounded
