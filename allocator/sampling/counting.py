"""Counts the samples in a reply as it streams by, as `scrape_samples_scraped` does."""

import re
import zlib
from collections.abc import Iterator

_PIECE_BYTES = 1 << 16  # about a millisecond of counting
_MAX_LINE_BYTES = 1 << 20
_MAX_EXTRAPOLATION = 100  # so that a wrong Content-Length cannot claim any size
_GZIP = 16 + zlib.MAX_WBITS

# Both patterns start at the newline before a line, which `re` finds faster than `^`.
_SAMPLE = re.compile(
    rb"""\n[ \t]*+
    (?: [a-zA-Z_:][a-zA-Z0-9_:]*+ (?: [ \t]*+\{.*\} | [ \t] ) | \{[ \t]*+["a-zA-Z_].*\} )
    [ \t]*+ [-+]? (?: \.?[0-9][-+.0-9eE]*+ | (?i:nan|inf(?:inity)?) )
    (?: [ \t]++[-+.0-9eE]++ )?  # a timestamp
    (?: [ ]\#[ ].*+ )?  # an exemplar
    [ \t]*+ (?=\n) ()""",
    re.VERBOSE,
)
_COMMENT_OR_BLANK = re.compile(rb"\n[ \t]*+(?:#.*+)?(?=\n)()")


class NotExposition(ValueError):
    """Its text never quotes the reply."""


class SampleCounter:
    """For the Prometheus and OpenMetrics text formats. It holds one line at most."""

    def __init__(self, *, gzipped: bool = False, content_length: int | None = None) -> None:
        self.samples = 0
        self.text_bytes = 0  # after decompression
        self._content_length, self._sent_bytes = content_length, 0
        self._inflater = zlib.decompressobj(_GZIP) if gzipped else None
        self._rest = b"\n"  # from the last newline on

    def feed(self, chunk: bytes) -> Iterator[None]:
        """Yields after each small piece, so that the caller can stop, or let others run.

        Raises NotExposition.
        """
        while chunk:
            piece, rest = self._next_piece(chunk)
            self._sent_bytes += len(chunk) - len(rest)
            self.text_bytes += len(piece)
            self._count(piece)
            chunk = rest
            yield

    def finish(self) -> int:
        """Raises NotExposition."""
        if self._inflater and not self._inflater.eof:
            raise NotExposition("its gzip stream is cut short")
        self._count(b"\n")
        return self.samples

    @property
    def projected(self) -> int:
        """The best guess before the end: the count so far, scaled up if the length is known."""
        if not (self._content_length and self._sent_bytes):
            return self.samples
        return int(self.samples * min(self._content_length / self._sent_bytes, _MAX_EXTRAPOLATION))

    def _next_piece(self, chunk: bytes) -> tuple[bytes, bytes]:
        if not self._inflater:
            return chunk[:_PIECE_BYTES], chunk[_PIECE_BYTES:]
        if self._inflater.eof:  # a gzip stream may have several members
            self._inflater = zlib.decompressobj(_GZIP)
        try:
            piece = self._inflater.decompress(chunk, _PIECE_BYTES)
        except zlib.error:
            raise NotExposition("its gzip stream is corrupt") from None
        inflater = self._inflater
        return piece, inflater.unused_data if inflater.eof else inflater.unconsumed_tail

    def _count(self, piece: bytes) -> None:
        text = self._rest + piece
        end = text.rfind(b"\n")
        lines, self._rest = text[: end + 1], text[end:]
        if len(self._rest) > _MAX_LINE_BYTES:
            raise NotExposition("it has a line of more than 1 MiB")
        samples = len(_SAMPLE.findall(lines))
        if samples + len(_COMMENT_OR_BLANK.findall(lines)) != lines.count(b"\n") - 1:
            raise NotExposition("it has a line that is neither a sample nor a comment")
        self.samples += samples
