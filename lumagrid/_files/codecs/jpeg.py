"""JPEG, through Pillow, which reads on where libjpeg only warns."""

import io
import re
import struct
from typing import IO

from PIL import JpegImagePlugin
from PIL.JpegImagePlugin import JpegImageFile

from lumagrid._files.codecs import (
    GAIN_MAP,
    Decoded,
    Draft,
    UnsupportedError,
    pillow,
    require_within_limit,
)
from lumagrid._files.metadata import exif, iptc, text
from lumagrid._files.metadata.gathering import Gathered
from lumagrid._files.metadata.packing import Packer

_QUALITY = 95
_FULL_CHROMA_FROM = 90  # At lower qualities, halving the chroma is the better saving.
_START_OF_SCAN, _END_OF_IMAGE, _FIRST_APP = b"\xff\xda", b"\xff\xd9", 0xE0
_LOOK_AHEAD = 8  # Bytes that libjpeg fetches beyond those that it decodes.
_BLOCK_PIXELS = 64
_ARITHMETIC_CODING, _LAST_HEADERS_BYTES = b"\xff\xcc", 64  # Its marker comes just before the scan.
_SEGMENT_BYTES = 65533
_XMP, _PHOTOSHOP = b"http://ns.adobe.com/xap/1.0/\0", b"Photoshop 3.0\0"
# Segments that we write anew, or that hold previews or what serves further pictures.
_NOT_CARRIED = (
    *(b"JFIF", b"JFXX", b"Adobe", b"ICC_PROFILE", b"MPF\0", b"FPXR", b"AROT", b"urn:iso:"),
    *(exif.PREFIX, _XMP, _PHOTOSHOP),
)
_LEFT_BEHIND = {b"http://ns.adobe.com/xmp/extension/": "extended XMP", b"JP": "content credentials"}
_GAIN_MAP = re.compile(rb"hdr-gain-map|HDRGainMap|hdrgainmap|urn:iso:std:iso:ts:21496")
_VIDEO = re.compile(rb"ftyp(mp4|isom|qt  )")
_MP_ENTRIES = 0xB002


def decode(file: IO[bytes], every_page: bool) -> Decoded:
    data = file.read()
    try:
        header = JpegImagePlugin.jpeg_factory(io.BytesIO(data))
    except SyntaxError as error:
        if "cannot handle" in str(error):  # Such as 12-bit samples.
            raise UnsupportedError(f"Pillow {error} in JPEG: save it as TIFF") from None
        raise
    stream, attachments = _main_stream(data)
    image = JpegImageFile(io.BytesIO(stream))
    image.decodermaxblock = len(stream)
    if image.mode == "RGB":
        image.im = pillow.rgb_canvas(image.size).im
    decoded = pillow.with_metadata(pillow.frames(image, 1), image.info)
    decoded.cmyk = image.mode == "CMYK"
    _gather_segments(image, decoded.metadata)
    if _VIDEO.search(attachments):
        decoded.losses.append("the video of this motion photo was left out")
    further = getattr(header, "mpinfo", {}).get(_MP_ENTRIES, [])[1:]
    if _GAIN_MAP.search(attachments):
        decoded.losses.append(GAIN_MAP)
    elif any("Thumbnail" not in entry["Attribute"]["MPType"] for entry in further):
        decoded.losses.append("it holds further pictures, and only the first was read")
    return decoded


def _main_stream(data: bytes) -> tuple[bytes, bytes]:
    """The first picture, in a form that fails to decode if it is cut short, and what follows it."""
    header = JpegImageFile(file := io.BytesIO(data))
    start = file.tell()
    end = data.find(_END_OF_IMAGE, start) % (len(data) + 1)
    require_within_limit(1, header.height, header.width, len(header.getbands()))
    if _ARITHMETIC_CODING in data[start - _LAST_HEADERS_BYTES : start]:
        return data, data[end:]  # Such data may rightly be far shorter than the picture.
    # Each block takes a bit at least. libjpeg may allocate them all before it finds out.
    if 8 * (end - start) * _BLOCK_PIXELS < header.width * header.height:
        raise ValueError("it has too little data for its size")
    if header.info.get("progressive") or data.find(_START_OF_SCAN, start, end) >= 0:
        return data, data[end:]
    # On meeting the end marker early, libjpeg fills the rest with grey. So it gets none.
    return data[:end] + bytes(_LOOK_AHEAD), data[end:]


def _gather_segments(image: JpegImageFile, found: Gathered) -> None:
    segments = [(name, content) for name, content in image.applist if name != "COM"]
    resources = (
        each.removeprefix(_PHOTOSHOP) for _, each in segments if each.startswith(_PHOTOSHOP)
    )
    found.add_photoshop(b"".join(resources))
    for name, content in segments:
        if lost := [what for start, what in _LEFT_BEHIND.items() if content.startswith(start)]:
            found.left_behind += lost
        elif not content.startswith(_NOT_CARRIED):
            found.add_block(name, content)
    if comments := [each.rstrip(b"\0") for name, each in image.applist if name == "COM"]:
        comment = text.decode(b"\n".join(comments))
        taken = found.values.get("ImageDescription", comment) != comment
        found.add({"Comment" if taken else "ImageDescription": comment})
    if unit := {1: "in", 2: "cm"}.get(image.info.get("jfif_unit", 0)):
        across, down = map(float, image.info["jfif_density"])
        found.add_resolution(across, down, unit)
        found.add({"PixelAspectRatio": across / down} if down and across != down else {})


def encode(file: IO[bytes], draft: Draft) -> None:
    packer = draft.packer
    quality = draft.quality or _QUALITY
    block = packer.exif(_SEGMENT_BYTES - len(exif.PREFIX))
    options = {"exif": block and exif.PREFIX + block, "extra": _other_segments(packer)}
    comment = packer.values.get("Comment")
    if isinstance(comment, str) and len(text.encode(comment)) <= _SEGMENT_BYTES:
        options["comment"] = text.encode(comment)
        packer.mark_kept(["Comment"])
    options["xmp"] = packer.xmp(_SEGMENT_BYTES - len(_XMP))
    dpi = packer.dots_per_inch()
    pillow.save(
        file,
        draft.pixels,
        ".jpg",
        quality=quality,
        subsampling="4:4:4" if quality >= _FULL_CHROMA_FROM else "4:2:0",
        dpi=dpi if dpi and max(dpi) < 2**16 - 1 else (0, 0),
        icc_profile=draft.icc_profile,
        **options,
    )


def _other_segments(packer: Packer) -> bytes:
    private = packer.private("photoshop", "blocks")
    room = _SEGMENT_BYTES - len(_PHOTOSHOP)
    resources = iptc.as_resource(packer.iptc(room // 2)) + private.photoshop
    segments = [
        *(
            ("APP13", _PHOTOSHOP + resources[at : at + room])
            for at in range(0, len(resources), room)
        ),
        *private.blocks,
    ]
    return b"".join(
        struct.pack(">BBH", 0xFF, _FIRST_APP + int(name.removeprefix("APP")), len(content) + 2)
        + content
        for name, content in segments
    )
