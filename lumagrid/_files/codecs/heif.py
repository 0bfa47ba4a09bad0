"""The boxes of HEIC and AVIF. Their libraries tell only of the parts that they use."""

import struct
from collections.abc import Iterator

import numpy as np

from lumagrid._files.codecs import GAIN_MAP, Decoded
from lumagrid._files.picture import ColourTags

_OF_THE_FILE = (b"ftyp", b"meta", b"mdat", b"moov")  # The last holds a film.
_OF_THE_INDEX = (b"hdlr", b"dinf", b"pitm", b"iloc", b"iinf", b"iref", b"iprp", b"idat")
# The properties that say how pixels are coded, or that reading applies to them.
_OF_PIXELS = b"av1C hvcC a1op a1lx lsel ispe pixi colr irot imir clap".split()
_ALPHA = (b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha", b"urn:mpeg:hevc:2015:auxid:1\0")


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview, memoryview]]:
    """Each box's name, its content and the whole of it. Bytes that make no box have no name."""
    while data:
        size, name, start = int.from_bytes(data[:4]) or len(data), bytes(data[4:8]), 8
        if size == 1:
            size, start = int.from_bytes(data[8:16]), 16
        if not start <= size <= len(data):
            size, name = len(data), b""
        yield name, data[start:size], data[:size]
        data = data[size:]


def account_for(data: bytes, decoded: Decoded, pictures: int) -> dict[bytes, bytes]:
    """Name what the library, which knows so many pictures, has left. Give main properties."""
    found, boxes = decoded.metadata, list(_boxes(memoryview(data)))
    names = [name for name, *_ in boxes if name in _OF_THE_FILE]
    found.expect("box", names, _OF_THE_FILE if pictures > 1 else _OF_THE_FILE[:-1])
    others = [whole for name, content, whole in boxes if name not in _OF_THE_FILE and any(content)]
    decoded.add_trailer(b"".join(others))
    with found.sparing_the_picture("boxes"):
        for meta in (content for name, content, _ in boxes if name == b"meta"):
            inner = [(name, content) for name, content, _ in _boxes(meta[4:]) if name != b"free"]
            found.expect("box", [name for name, _ in inner], _OF_THE_INDEX)
            index = dict(inner)
            primary = int.from_bytes(index[b"pitm"][4:])
            _account_for_items(index, primary, decoded, pictures)
            return _account_for_properties(index[b"iprp"], primary, decoded)
    return {}


def _account_for_items(
    index: dict[bytes, memoryview], primary: int, decoded: Decoded, pictures: int
) -> None:
    # The first byte of most boxes is a version, which says how long their numbers are.
    kinds, listing = {}, index[b"iinf"]
    for _, entry, _ in _boxes(listing[8 if listing[0] else 6 :]):
        item, kinds[item] = struct.unpack_from(">4xI2x4s" if entry[0] > 2 else ">4xH2x4s", entry)
    if b"tmap" in kinds.values():
        decoded.losses.append(GAIN_MAP)
    references = index.get(b"iref", memoryview(b"\0"))
    number = np.dtype(">u4" if references[0] else ">u2")
    for name, link, _ in _boxes(references[4:]):
        source = int.from_bytes(link[: number.itemsize])
        targets = np.frombuffer(link, number, offset=number.itemsize + 2).tolist()
        # Thumbnails, alpha and tiles. The properties show if an auxiliary image is not alpha.
        for item in {b"thmb": [source], b"auxl": [source], b"dimg": targets}.get(name, ()):
            kinds.pop(item, None)
    own, found = kinds.pop(primary, None), decoded.metadata
    read = {b"Exif": found.exif_block, b"mime": found.xmp, b"tmap": True}
    others = [kind for kind in kinds.values() if kind != own or pictures == 1]
    found.expect("item", others, [kind for kind in read if read[kind]])


def _account_for_properties(box: memoryview, primary: int, decoded: Decoded) -> dict[bytes, bytes]:
    inner = {name: content for name, content, _ in _boxes(box)}
    properties = [(name, bytes(content)) for name, content, _ in _boxes(inner[b"ipco"])]
    unknown = [
        name
        for name, content in properties
        if name not in _OF_PIXELS
        and not (name == b"auxC" and content[4:].startswith(_ALPHA))
        and not (name == b"pasp" and content[:4] == content[4:])  # Square pixels.
    ]
    decoded.metadata.expect("property", unknown, ())
    table, own = inner[b"ipma"], {}
    entry = struct.Struct(">IB" if table[0] else ">HB")
    link = np.dtype(">u2" if table[3] & 1 else "u1")
    position = 8
    while position < len(table):
        item, count = entry.unpack_from(table, position)
        # A link's highest bit says whether readers must obey the property, and 0 links to none.
        links = np.frombuffer(table, link, count, position + entry.size) & (np.iinfo(link).max >> 1)
        position += entry.size + links.nbytes
        for name, content in (properties[each - 1] for each in links if each and item == primary):
            own[content[:4] if name == b"colr" else name] = content
    if b"nclx" in own:
        primaries, curve, matrix = struct.unpack_from(">4x3H", own[b"nclx"])
        decoded.colour_tags = ColourTags(cicp=(primaries, curve))
        decoded.lossless = matrix == 0  # Only lossless coding has a reason to keep plain RGB.
    return own
