"""Stored objects, decoded as docs/formats.md describes them."""

import struct

import pyarrow

BLOCK, FOOTER_BYTES = struct.Struct("<QIIIB"), 20


def decoded(content):
    """All of a run's blocks, decompressed. Any other object is plain."""
    if not content.endswith(b"SLATERUN"):
        return content
    offset, payloads = 0, []
    while offset < len(content) - FOOTER_BYTES:
        _, stored, length, _, _ = BLOCK.unpack_from(content, offset)
        offset += BLOCK.size + stored
        payload = content[offset - stored : offset]
        is_compressed = stored < length
        payloads.append(
            pyarrow.decompress(payload, length, "lz4_raw", True) if is_compressed else payload
        )
    assert offset == len(content) - FOOTER_BYTES
    return b"".join(payloads)
