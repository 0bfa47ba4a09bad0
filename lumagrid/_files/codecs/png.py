"""PNG. libpng, through imagecodecs, gets the chunks that hold pixels, and we deal with the rest."""

import logging
import re
import struct
import zlib
from collections.abc import Iterator
from typing import IO

import imagecodecs
import numpy as np

from lumagrid._files.codecs import GAIN_MAP, PALETTE, Decoded, Draft, require_within_limit
from lumagrid._files.metadata import exif, text, xmp
from lumagrid._files.metadata.gathering import Gathered
from lumagrid._files.picture import ColourTags

Chunk = tuple[bytes, bytes]  # A name and the content.

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER_END = 33
_INDEXED = 3
_CHANNELS = {0: 1, 2: 3, _INDEXED: 3, 4: 2, 6: 4}  # By colour type.
_OF_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_OF_ANIMATION = (b"acTL", b"fcTL", b"fdAT")
# These describe one file's encoding, and would be false in another.
_NOT_CARRIED = (b"sBIT", b"hIST", b"iDOT", b"gmAP")
_ONLY_ONCE = (b"sRGB", b"gAMA", b"cHRM", b"cICP", b"iCCP", b"pHYs", b"PLTE", b"tRNS")
_UNSPECIFIED = 2  # As HEIC and AVIF may say of their primaries or their curve.
_FIXED_POINT = 100_000
_METRES_PER_INCH = 0.0254
_MAX_INFLATED_BYTES = 2**26  # For all the texts and the profile of one file together.
_XMP_KEYWORD = "XML:com.adobe.xmp"
_KEYWORDS = {
    "ImageDescription": "Description",
    "Artist": "Author",
    "DocumentName": "Title",
    "Copyright": "Copyright",
    "Software": "Software",
}
_NAMES = {keyword: name for name, keyword in _KEYWORDS.items()}
_VALID_KEYWORD = re.compile("[ -~\xa1-\xff]{1,79}")


# libpng says this of every interlaced file, and then reads it rightly.
logging.getLogger("imagecodecs").addFilter(lambda record: "Interlace" not in record.getMessage())


def decode(file: IO[bytes], every_page: bool) -> Decoded:
    data = file.read()
    width, height, bits, colour_type = struct.unpack_from(">IIBB", data, len(_SIGNATURE) + 8)
    chunks = list(_chunks(data))
    names = [each for each, _ in chunks]
    frames = names.count(b"fcTL") if b"acTL" in names else 0
    # The still picture is usually also the first frame.
    is_frame = frames > 0 and names.index(b"fcTL") < names.index(b"IDAT")
    animated = frames > is_frame
    count = frames if every_page and animated else 1
    channels = _CHANNELS[colour_type] + (b"tRNS" in names)
    require_within_limit(count, height, width, channels * (1 + (bits > 8)))
    wanted = _OF_PIXELS + _OF_ANIMATION * (count > 1)
    stream = b"".join([_SIGNATURE, *(whole for each, whole in chunks if each in wanted)])
    pixels = imagecodecs.apng_decode(stream) if count > 1 else imagecodecs.png_decode(stream)
    pages = len(pixels) if count > 1 else 1
    decoded = Decoded(
        pixels=pixels.reshape(pages, height, width, -1),
        metadata=Gathered(),
        more_pages=animated and count == 1,
        recoding=PALETTE if colour_type == _INDEXED else "",
    )
    decoded.metadata.expect("chunk", [each for each in names if each in _ONLY_ONCE], _ONLY_ONCE)
    coding = _OF_PIXELS + _OF_ANIMATION * (frames > 0)
    others = [(each, whole) for each, whole in chunks if each not in coding]
    palette = bytes(dict(chunks).get(b"PLTE", b"")[8:-4])
    _Ancillaries(decoded, bits, palette).add_all(others)
    decoded.add_trailer(data[len(_SIGNATURE) + sum(len(whole) for _, whole in chunks) :])
    return decoded


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Each chunk's name, and the whole of it with its length and checksum."""
    position, name = len(_SIGNATURE), b""
    while name != b"IEND" and position + 8 <= len(data):
        length, name = struct.unpack_from(">I4s", data, position)
        if not name.isalpha():
            raise ValueError("a chunk has no name")
        yield name, memoryview(data)[position : position + length + 12]
        position += length + 12


class _Ancillaries:
    """Reads the chunks that say something about the picture into a `Decoded`."""

    def __init__(self, decoded: Decoded, bits: int, palette: bytes) -> None:
        self._decoded, self._found = decoded, decoded.metadata
        self._white, self._palette = (2**bits - 1).to_bytes(2), palette
        self._room = _MAX_INFLATED_BYTES

    def add_all(self, chunks: list[tuple[bytes, memoryview]]) -> None:
        # Exif comes first and the time of the last change last, as both may give the date.
        chunks = sorted(chunks, key=lambda each: (each[0] != b"eXIf", each[0] == b"tIME"))
        for name, whole in chunks:
            with self._found.sparing_the_picture(name.decode()):
                if zlib.crc32(whole[4:-4]) != int.from_bytes(whole[-4:]):
                    raise ValueError("the checksum is wrong")
                self._add(name, bytes(whole[8:-4]))

    def _add(self, name: bytes, content: bytes) -> None:
        found = self._found
        if name in (b"tEXt", b"zTXt", b"iTXt"):
            self._add_text(name, content)
        elif name in (b"sRGB", b"gAMA", b"cHRM", b"cICP"):
            self._decoded.colour_tags = _with_tag(self._decoded.colour_tags, name, content)
            found.left_behind += ["its narrow range"] * (name == b"cICP" and not content[3])
        elif name == b"iCCP":
            self._decoded.icc_profile = self._inflate(content.partition(b"\0")[2][1:])
        elif name == b"eXIf":
            found.add_exif(content)
        elif name == b"pHYs":
            _add_resolution(found, *struct.unpack(">IIB", content))
        elif name == b"tIME":
            time = "{:04}:{:02}:{:02} {:02}:{:02}:{:02}".format(*struct.unpack(">H5B", content))
            found.add_from_block("DateTime", time, "tIME", content)
        elif name == b"bKGD":  # It counts in the old samples. Most programs write white, unasked.
            colour = self._palette[3 * content[0] :][:3] if len(content) == 1 else content
            is_white = colour in (b"\xff" * 3, self._white, self._white * 3)
            found.left_behind += [] if is_white else ["the background colour"]
        elif name == b"gdAT":
            self._decoded.losses.append(GAIN_MAP)
        elif name == b"caBX":
            found.left_behind.append("content credentials")
        elif name[:1].isupper():
            # No reader could show a picture with an unknown chunk of this kind.
            found.left_behind.append(name.decode())
        elif name not in _NOT_CARRIED:
            found.blocks.append((name.decode(), content))

    def _add_text(self, kind: bytes, content: bytes) -> None:
        raw_keyword, _, words = content.partition(b"\0")
        if kind == b"zTXt":
            words = self._inflate(words[1:])
        elif kind == b"iTXt":
            compressed, (_, _, words) = words[0], words[2:].split(b"\0", 2)
            words = self._inflate(words) if compressed else words
        keyword, found = raw_keyword.decode("latin-1"), self._found
        # ImageMagick wraps other formats' blocks in text: lines of a name, a length and hex digits.
        wrapped = keyword.lower().partition("raw profile type ")[2]
        if wrapped:
            block = bytes.fromhex(words.lstrip().split(b"\n", 2)[2].decode())
            if wrapped == "xmp":
                found.add_xmp(block)
            elif wrapped in ("exif", "app1"):
                found.add_exif(block)
            elif wrapped in ("iptc", "8bim"):
                (found.add_photoshop if block.startswith(b"8BIM") else found.add_iptc)(block)
            else:
                found.left_behind.append(keyword)
        elif keyword == _XMP_KEYWORD:
            found.add_xmp(words)
        else:
            name = xmp.public_name(keyword) if keyword.startswith("exif:GPS") else keyword
            entry = _NAMES.get(keyword, name)
            found.add_from_block(entry, text.decode(words), kind.decode(), content)

    def _inflate(self, compressed: bytes) -> bytes:
        inflater = zlib.decompressobj()
        try:
            content = inflater.decompress(compressed, self._room + 1)
        except zlib.error as error:
            raise ValueError(error) from None
        self._room = max(self._room - len(content), 0)
        if not inflater.eof:
            raise ValueError("it is cut short or too long")
        return content


def _with_tag(tags: ColourTags, name: bytes, content: bytes) -> ColourTags:
    if name == b"sRGB":
        return tags._replace(srgb_intent=content[0])
    if name == b"cICP":
        return tags._replace(cicp=(content[0], content[1]))
    if name == b"gAMA":
        return tags._replace(gamma=int.from_bytes(content[:4]) / _FIXED_POINT)
    points = [each / _FIXED_POINT for each in struct.unpack(">8I", content)]
    return tags._replace(chromaticities=(*points[2:], *points[:2]))  # PNG has white first.


def _add_resolution(found: Gathered, across: int, down: int, per_metre: int) -> None:
    scale, unit = (_METRES_PER_INCH, "inch") if per_metre else (1.0, "none")
    # Whole dots a metre only come near to the dots an inch that were meant.
    steps = [round(each * scale, 1 if each > 1000 else 9) for each in (across, down)]
    found.add_resolution(steps[0], steps[1], unit)


def encode(file: IO[bytes], draft: Draft) -> None:
    pixels = np.ascontiguousarray(draft.pixels)
    stream = imagecodecs.png_encode(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    file.write(stream[:_HEADER_END])
    for name, content in (*_colour_chunks(draft), *_metadata_chunks(draft)):
        checksum = zlib.crc32(content, zlib.crc32(name))
        file.write(len(content).to_bytes(4) + name + content + checksum.to_bytes(4))
    file.write(memoryview(stream)[_HEADER_END:])


def _colour_chunks(draft: Draft) -> Iterator[Chunk]:
    tags = draft.colour_tags
    if draft.icc_profile:
        yield b"iCCP", b"ICC profile\0\0" + zlib.compress(draft.icc_profile)
    elif tags.srgb_intent is not None:
        yield b"sRGB", bytes([tags.srgb_intent])
    if tags.gamma:
        yield b"gAMA", round(tags.gamma * _FIXED_POINT).to_bytes(4)
    if points := tags.chromaticities:
        white_first = points[6:] + points[:6]
        yield b"cHRM", struct.pack(">8I", *(round(each * _FIXED_POINT) for each in white_first))
    if tags.cicp and _UNSPECIFIED not in tags.cicp and max(tags.cicp) < 256:
        yield b"cICP", bytes([*tags.cicp, 0, 1])  # RGB, in the full range.


def _metadata_chunks(draft: Draft) -> Iterator[Chunk]:
    packer = draft.packer
    old = [(name.encode(), content) for name, content in packer.blocks()]
    if (dpi := exif.dots_per_inch(packer.values)) and max(dpi) / _METRES_PER_INCH < 2**31:
        yield b"pHYs", struct.pack(">IIB", *(round(each / _METRES_PER_INCH) for each in dpi), 1)
    # PNG has no chunk for IPTC, so only a file that came with it wrapped in text gets that again.
    storage = draft.like._storage
    had_resources = storage.format == "PNG" and (storage.private.iptc or storage.private.photoshop)
    if had_resources and (block := packer.resources()):
        yield _text_chunk("Raw profile type iptc", f"\niptc\n{len(block):8}\n{block.hex()}\n")
    standard = {name: value for name, value in packer.remaining().items() if name in _KEYWORDS}
    if block := packer.exif():
        yield b"eXIf", block
    if packet := packer.xmp(leave_text=True):
        yield _text_chunk(_XMP_KEYWORD, packet.decode())
    for name, value in (standard | packer.remaining()).items():
        keyword = _KEYWORDS.get(name, name.replace("GPS:exif:", "exif:"))
        if isinstance(value, str) and _VALID_KEYWORD.fullmatch(keyword):
            packer.mark_kept([name])
            yield _text_chunk(keyword, value)
    yield from old


def _text_chunk(keyword: str, words: str) -> Chunk:
    start = keyword.encode("latin-1") + b"\0"
    if words.isascii() or not text.is_unicode(words):
        return b"tEXt", start + text.encode(words)
    return b"iTXt", start + bytes(4) + words.encode()  # Not compressed, and in no named language.
