"""Collecting what a file says about its picture."""

import io
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

from lumagrid._files.metadata import directories, exif, iptc, xmp
from lumagrid._files.metadata.directories import Layout
from lumagrid._files.picture import MakerNote, Private, Tag

# Below this code, a tag that has no name of ours says how the pixels are stored.
FIRST_PRIVATE_TAG = 32768
XMP_TAG, IPTC_TAG, PHOTOSHOP_TAG, ICC_TAG = 700, 33723, 34377, 34675
_DAMAGE = (ValueError, TypeError, LookupError, OverflowError, RecursionError, struct.error)


@dataclass
class Gathered:
    """The metadata of one file. Where it says a thing twice, what was added first counts."""

    values: dict[str, Any] = field(default_factory=dict)
    attribute_types: dict[str, str] = field(default_factory=dict)
    orientation: int = 0
    xmp: bytes = b""
    private: Private = field(default_factory=Private)
    left_behind: list[str] = field(default_factory=list)

    def add(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            if name != "Orientation":
                self.values.setdefault(name, value)
            elif isinstance(value, int):
                self.orientation = self.orientation or value

    def add_resolution(self, across: float, down: float, unit: str) -> None:
        if across > 0 and down > 0 and "XResolution" not in self.values:
            self.values.update(XResolution=across, YResolution=down, ResolutionUnit=unit)

    def add_block(self, name: str, content: bytes) -> None:
        self.private = self.private._replace(blocks=(*self.private.blocks, (name, content)))

    def add_exif(self, block: bytes | None) -> None:
        if not (block := (block or b"").removeprefix(exif.PREFIX)):
            return
        with self.sparing_the_picture("Exif"):
            layout = Layout({b"II": "<", b"MM": ">"}[block[:2]])
            (offset,) = struct.unpack_from(f"{layout.byte_order}I", block, 4)
            others = self.add_directory(io.BytesIO(block), offset, layout)
            if note := others.pop(exif.MAKER_NOTE, None):
                content = bytes(note.values)
                place = block.index(content, exif.HEADER_BYTES)
                note_at = MakerNote(content, place, layout.byte_order)
                self.private = self.private._replace(maker_note=note_at)
            self.add_private_tags(list(others.values()))

    def add_directory(
        self, file: IO[bytes], offset: int, layout: Layout, where: int = exif.MAIN
    ) -> dict[int, Tag]:
        """Add a directory and those below it, and return the private tags among them."""
        others: dict[int, Tag] = {}
        tags, whole = directories.read(file, offset, layout)
        self.left_behind += [] if whole else ["damaged Exif"]
        for code, tag in tags.items():
            name = exif.name_of(where, code)
            if code in exif.CHILDREN.get(where, ()):
                with self.sparing_the_picture("Exif"):
                    others |= self.add_directory(file, tag.values[0], layout, code)
            elif code == exif.ORIENTATION:
                self.add({"Orientation": tag.values[0]})
            elif code in (XMP_TAG, IPTC_TAG, PHOTOSHOP_TAG):
                add = {XMP_TAG: self.add_xmp, IPTC_TAG: self.add_iptc}.get(code, self.add_photoshop)
                add(directories.content(tag, layout.byte_order))
            elif not exif.is_about_the_picture(where, code):
                others |= {code: tag} if code == exif.MAKER_NOTE else {}
            elif name:
                self.values[name] = exif.value_of(tag, name)
            elif code >= FIRST_PRIVATE_TAG and code != ICC_TAG:
                others[code] = tag
        return others

    def add_private_tags(self, tags: list[Tag]) -> None:
        """Carry those that hold text or bytes. Numbers could be offsets into the old file."""
        carried = [tag for tag in tags if isinstance(tag.values, bytes)]
        self.private = self.private._replace(tags=tuple(carried))
        self.left_behind += [f"tag {tag.code}" for tag in tags if not isinstance(tag.values, bytes)]

    def add_xmp(self, packet: bytes | None) -> None:
        if packet and self.xmp:
            self.left_behind += ["a second XMP packet"] * (packet != self.xmp)
        elif packet:
            with self.sparing_the_picture("XMP"):
                self.add(xmp.decode(packet))
                self.xmp = packet

    def add_iptc(self, block: bytes) -> None:
        self.add(iptc.decode(block))

    def add_photoshop(self, resources: bytes) -> None:
        with self.sparing_the_picture("Photoshop resources"):
            block, others = iptc.split_resources(resources)
            self.add_iptc(block)
            self.private = self.private._replace(photoshop=others)

    @contextmanager
    def sparing_the_picture(self, what: str) -> Iterator[None]:
        """Damaged metadata is no reason to refuse good pixels."""
        try:
            yield
        except _DAMAGE:
            self.left_behind.append(f"damaged {what}")
