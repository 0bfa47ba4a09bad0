"""JPEG, through Pillow, which reads on where libjpeg only warns."""

import io
import re
import struct
from collections import defaultdict
from typing import IO, NamedTuple

from PIL.JpegImagePlugin import JpegImageFile

from lumagrid._files.codecs import Decoded, Draft, UnsupportedError, pillow, require_within_limit
from lumagrid._files.metadata import exif, text
from lumagrid._files.metadata.gathering import Gathered

_QUALITY = 95
_FULL_CHROMA_FROM = 90  # At lower qualities, halving the chroma is the better saving.
_START_OF_IMAGE, _END_OF_IMAGE, _START_OF_SCAN, _COMMENT = 0xD8, 0xD9, 0xDA, 0xFE
_PROGRESSIVE, _LOSSLESS = 0xC2, 0xC3  # The markers that start such frames.
_ARITHMETIC = {0xC9, 0xCA, 0xCB}
_NAMES = {0xE0 + number: f"APP{number}" for number in range(16)} | {_COMMENT: "COM"}
_MARKERS = {name: marker for marker, name in _NAMES.items()}
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")  # Restart markers count as compressed data.
_LOOK_AHEAD = 8  # Bytes that libjpeg fetches beyond those that it decodes.
_BLOCK_PIXELS = 64
_SEGMENT_BYTES = 65533
_XMP, _PHOTOSHOP = b"http://ns.adobe.com/xap/1.0/\0", b"Photoshop 3.0\0"
_EXTENDED_XMP, _PROFILE = b"http://ns.adobe.com/xmp/extension/\0", b"ICC_PROFILE\0"
_ANY_TEXT = b""
_JFIF, _ADOBE, _INDEX, _CREDENTIALS, _FLASHPIX = b"JFIF\0", b"Adobe", b"MPF\0", b"JP", b"FPXR\0"
# How the segments that we know start. JFXX is a thumbnail, and "urn:iso:" announces a gain map.
_KNOWN = {
    "APP0": (_JFIF, b"JFXX\0"),
    "APP1": (exif.PREFIX, _XMP, _EXTENDED_XMP),
    "APP2": (_PROFILE, _INDEX, _FLASHPIX, b"urn:iso:std:iso:ts:21496"),
    "APP11": (_CREDENTIALS,),
    "APP13": (_PHOTOSHOP,),
    "APP14": (_ADOBE,),
    "COM": (_ANY_TEXT,),
}
_INDEX_ENTRIES, _PREVIEW = 0xB002, 1
_LIST_OF_STREAMS = b"\0\1"
# A path is in UTF-16, five bytes after a size. A size of all ones marks a folder.
_STREAM_PATH = re.compile(rb"(?s)(?<!\xff{4}.)/\0(?:[^\0]\0)+")
_OF_A_PREVIEW = re.compile("Extension List|Screen Nail|Preview|Property")


class _Parts(NamedTuple):
    coding: list[bytes | memoryview]  # All that libjpeg needs, without the end marker.
    markers: list[int]
    known: dict[bytes, list[bytes]]  # The rest of each known segment, by its start.
    end: int


def decode(file: IO[bytes], every_page: bool) -> Decoded:
    data, found = file.read(), Gathered()
    parts = _take_apart(data, found)
    image = _open(parts)
    decoded = Decoded(pixels=pillow.frames(image, 1), metadata=found, cmyk=image.mode == "CMYK")
    decoded.lossless = _LOSSLESS in parts.markers
    _gather(parts.known, decoded)
    if "jfif_density" in image.info:
        across, down = map(float, image.info["jfif_density"])
        unit = {1: "in", 2: "cm"}.get(image.info["jfif_unit"], "none")
        if unit != "none" or across != down:
            found.add_resolution(across, down, unit)
            found.add({"PixelAspectRatio": across / down} if down and across != down else {})
    trailer = data[parts.end :]
    with found.sparing_the_picture("index of pictures"):
        for index in parts.known[_INDEX][:1]:
            trailer = _without_previews(trailer, index, data.index(index) - parts.end)
    decoded.add_trailer(trailer)
    if found.private.trailer and b"Container:Item" in found.xmp:  # That list is never carried.
        found.left_behind.append("the list of its attachments")
    return decoded


def _take_apart(data: bytes, found: Gathered) -> _Parts:
    """Pillow gets no metadata, as it would refuse the picture if some of that were damaged."""
    view, position = memoryview(data), 2
    coding: list[bytes | memoryview] = [view[:position]]
    markers = [_START_OF_IMAGE]
    known: dict[bytes, list[bytes]] = defaultdict(list)
    while position < len(data):
        match = _MARKER.search(data, position)
        start = match.start() if match else len(data)
        if markers[-1] == _START_OF_SCAN:
            coding.append(view[position:start])
        elif data[position:start].strip(b"\0\xff"):
            found.left_behind.append("stray bytes between its segments")
        if not match or match[0][1] == _START_OF_IMAGE:  # The end marker is missing.
            return _Parts(coding, markers, known, start)
        markers.append(marker := match[0][1])
        if marker == _END_OF_IMAGE:
            return _Parts(coding, markers, known, match.end())
        position = match.end() + max(int.from_bytes(data[start + 2 : start + 4]), 2)
        name, content = _NAMES.get(marker), data[start + 4 : position]
        kind = next((each for each in _KNOWN.get(name or "", ()) if content.startswith(each)), None)
        # These two say whether the colours are stored as YCbCr, if they are whole.
        if not name or (kind in (_JFIF, _ADOBE) and len(content) >= 12 and not known[kind]):
            coding.append(view[start:position])
        if kind is not None:
            known[kind].append(content[len(kind) :])
        elif name:
            found.blocks.append((name, content))
    return _Parts(coding, markers, known, len(data))


def _open(parts: _Parts) -> JpegImageFile:
    """The picture, in a form that fails to decode if it is cut short."""
    markers = parts.markers
    # Such data may rightly be far shorter than the picture.
    is_arithmetic = not _ARITHMETIC.isdisjoint(markers)
    # On meeting the end marker early, libjpeg fills the rest with grey. So it gets none, if it can.
    ending = bytes(_LOOK_AHEAD)
    if is_arithmetic or _PROGRESSIVE in markers or markers.count(_START_OF_SCAN) > 1:
        ending = bytes([0xFF, _END_OF_IMAGE]) * (markers[-1] == _END_OF_IMAGE)
    stream = b"".join([*parts.coding, ending])
    try:
        image = JpegImageFile(io.BytesIO(stream))
    except SyntaxError as error:
        if "cannot handle" in str(error):  # Such as 12-bit samples.
            raise UnsupportedError(f"Pillow {error} in JPEG: save it as TIFF") from None
        raise
    require_within_limit(1, image.height, image.width, len(image.getbands()))
    # Each block takes a bit at least. libjpeg may allocate them all before it finds out.
    if 8 * len(stream) * _BLOCK_PIXELS < image.width * image.height and not is_arithmetic:
        raise ValueError("it has too little data for its size")
    image.decodermaxblock = len(stream)
    if image.mode == "RGB":
        image.im = pillow.rgb_canvas(image.size).im
    return image


def _gather(known: dict[bytes, list[bytes]], decoded: Decoded) -> None:
    found = decoded.metadata
    found.add_exif(b"".join(known[exif.PREFIX]))
    for packet in known[_XMP]:
        found.add_xmp(packet)
    found.add_photoshop(b"".join(known[_PHOTOSHOP]))
    # Each piece of a profile starts with its number, and with the number of pieces.
    pieces = sorted(set(known[_PROFILE]))
    is_whole = all(tuple(each[:2]) == (at, len(pieces)) for at, each in enumerate(pieces, 1))
    decoded.icc_profile = b"".join(each[2:] for each in pieces) if is_whole else None
    holds_original = b"GImage:Data" in b"".join(known[_EXTENDED_XMP])
    if not holds_original:
        found.blocks += [("APP1", _EXTENDED_XMP + each) for each in known[_EXTENDED_XMP]]
    losses = {
        "a damaged colour profile": not is_whole,
        "further Exif segments": len(set(known[exif.PREFIX])) > 1,
        "extended XMP with a copy of the picture": holds_original,
        "content credentials": known[_CREDENTIALS],
        "a sound recording": b"WAVE" in b"".join(known[_FLASHPIX]),
        "FlashPix data": any(map(_lists_more_than_a_preview, known[_FLASHPIX])),
    }
    found.left_behind += [name for name, applies in losses.items() if applies]
    comment = text.decode(b"\n".join(each.rstrip(b"\0") for each in known[_ANY_TEXT]))
    taken = found.values.get("ImageDescription", comment) != comment
    for each in known[_ANY_TEXT]:
        found.add_from_block("Comment" if taken else "ImageDescription", comment, "COM", each)


def _lists_more_than_a_preview(segment: bytes) -> bool:
    """One FlashPix segment may list the streams that the others hold."""
    paths = _STREAM_PATH.findall(segment) if segment.startswith(_LIST_OF_STREAMS) else ()
    return not all(_OF_A_PREVIEW.search(each.decode("utf-16-le")) for each in paths)


def _without_previews(trailer: bytes, index: bytes, origin: int) -> bytes:
    """Cut out the pictures that the index calls previews. Its offsets count from `origin`."""
    layout, directory = exif.main_directory(index)
    table = b"".join(bytes(tag.values) for tag in directory.tags if tag.code == _INDEX_ENTRIES)
    for kind, size, offset in reversed(list(struct.iter_unpack(f"{layout.byte_order}3I4x", table))):
        start, is_preview = origin + offset, (kind >> 16) & 0xFF == _PREVIEW
        if is_preview and start >= 0 and trailer.startswith(b"\xff\xd8", start):
            trailer = trailer[:start] + trailer[start + size :]
    return trailer


def encode(file: IO[bytes], draft: Draft) -> None:
    packer = draft.packer
    quality = draft.quality or _QUALITY
    segments = packer.blocks()
    block = packer.exif(_SEGMENT_BYTES - len(exif.PREFIX))
    room = _SEGMENT_BYTES - len(_PHOTOSHOP)
    resources = packer.resources(iptc_limit=room // 2)
    for start in range(0, len(resources), room):
        segments.append(("APP13", _PHOTOSHOP + resources[start : start + room]))
    comment = packer.remaining().get("Comment")
    if isinstance(comment, str) and len(text.encode(comment)) <= _SEGMENT_BYTES:
        segments.append(("COM", text.encode(comment)))
        packer.mark_kept(["Comment"])
    if packet := packer.xmp(_SEGMENT_BYTES - len(_XMP)):
        segments.insert(0, ("APP1", _XMP + packet))
    extra = (
        struct.pack(">BBH", 0xFF, _MARKERS[name], len(each) + 2) + each for name, each in segments
    )
    dpi = exif.dots_per_inch(packer.values)
    pillow.save(
        file,
        draft.pixels,
        ".jpg",
        quality=quality,
        subsampling="4:4:4" if quality >= _FULL_CHROMA_FROM else "4:2:0",
        dpi=dpi if dpi and max(dpi) < 2**16 - 1 else (0, 0),
        icc_profile=draft.icc_profile,
        exif=block and exif.PREFIX + block,
        extra=b"".join(extra),
    )
