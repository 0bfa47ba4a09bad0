"""Collecting what a file says about its picture.

A decoder hands every part of a file to one of these methods, unless it knows that the part only
describes the old encoding. What none of them can carry is named in `left_behind`.
"""

import io
import math
import struct
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Any

from lumagrid._files.metadata import directories, exif, iptc, xmp
from lumagrid._files.metadata.directories import Directory, Layout
from lumagrid._files.picture import MakerNote, Private, Tag

XMP_TAG, IPTC_TAG, PHOTOSHOP_TAG, ICC_TAG = 700, 33723, 34377, 34675
# Tone curves with an entry for each value, and profiles.
_TIED_TO_THE_SAMPLES = (291, 301, ICC_TAG)
_DEFAULT_RESOLUTIONS = (72, 96)  # What programs write when they know none.
_DAMAGE = (ValueError, TypeError, LookupError, ArithmeticError, RecursionError, struct.error)


@dataclass
class Gathered:
    """The metadata of one file. Where it says a thing twice, what was added first is the entry."""

    values: dict[str, Any] = field(default_factory=dict)
    attribute_types: dict[str, str] = field(default_factory=dict)
    orientation: int = 0
    exif_block: bytes = b""
    byte_order: str = "<"
    xmp: bytes = b""
    private: Private = field(default_factory=Private)  # But for its blocks, which are next.
    blocks: list[tuple[str, bytes]] = field(default_factory=list)
    tags: dict[str, Tag] = field(default_factory=dict)
    sources: list[tuple[str, str, bytes]] = field(default_factory=list)
    spans: list[range] = field(default_factory=list)  # The bytes that the directories took.
    left_behind: list[str] = field(default_factory=list)

    def add(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            if name != "Orientation":
                self.values.setdefault(name, value)
            elif isinstance(value, int):
                self.orientation = self.orientation or value

    def add_from_block(self, entry: str, value: Any, name: str, content: bytes) -> None:
        """Add an entry with the block that it came from, or the block alone if it is taken."""
        self.add({entry: value})
        if self.values.get(entry) == value:
            self.sources.append((entry, name, content))
        else:
            self.blocks.append((name, content))

    def expect(self, kind: str, names: Iterable[bytes], once: Container[bytes]) -> None:
        """Of parts with these names, the decoder has read the first of each name in `once`."""
        for name, count in Counter(names).items():
            if name not in once or count > 1:
                which = "a second" if name in once else "the"
                self.left_behind.append(f"{which} {kind} {name.decode('latin-1').strip()!a}")

    def add_resolution(self, across: float, down: float, unit: str) -> None:
        values = {"XResolution": across, "YResolution": down, "ResolutionUnit": unit}
        if across > 0 and down > 0 and "XResolution" not in self.values:
            self.values.update(values)
        elif (new := exif.dots_per_inch(values)) and round(new[0]) not in _DEFAULT_RESOLUTIONS:
            old = exif.dots_per_inch(self.values) or (0, 0)
            self.left_behind += ["a second resolution"] * (math.dist(old, new) > 2)

    def add_exif(self, block: bytes | None) -> None:
        block = (block or b"").removeprefix(exif.PREFIX)
        if not block or self.exif_block:
            self.left_behind += ["a second Exif block"] * (block not in (b"", self.exif_block))
            return
        self.exif_block, file = block, io.BytesIO(block)
        with self.sparing_the_picture("Exif"):
            layout, main = exif.main_directory(block)
            self.add_private_tags(self.add_directory(file, main, layout), len(block))
            with suppress(*_DAMAGE):  # Where there is no thumbnail, the pointer is often rubbish.
                self._check_thumbnail(file, main, layout)
            self._extend_maker_note()

    def _extend_maker_note(self) -> None:
        """Some notes point past their stated end. What lies there stays, but for a preview."""
        if note := self.private.maker_note:
            end = note.offset + len(note.content)
            stop = min((span.start for span in self.spans if span.start >= end), default=None)
            rest = self.exif_block[end:stop].partition(b"\xff\xd8\xff")[0]
            if rest.strip(b"\0\xff"):
                note = note._replace(content=note.content + rest)
                self.private = self.private._replace(maker_note=note)

    def _check_thumbnail(self, file: IO[bytes], main: Directory, layout: Layout) -> None:
        if main.following and (own := directories.read(file, main.following, layout)).whole:
            self.spans += own.spans
            usual = {exif.ORIENTATION, *exif.RESOLUTION, *exif.MADE_BY, *exif.ABOUT_THE_FILE}
            further = (tag for tag in own.tags if tag.code not in usual and tag not in main.tags)
            self.left_behind += [f"the thumbnail's tag {tag.code}" for tag in further]

    def add_directory(
        self, file: IO[bytes], directory: Directory, layout: Layout, where: int = exif.MAIN
    ) -> list[Tag]:
        """Add a directory and those below it, and return the private tags among them."""
        others = []
        adders = {XMP_TAG: self.add_xmp, IPTC_TAG: self.add_iptc, PHOTOSHOP_TAG: self.add_photoshop}
        self.byte_order = layout.byte_order
        self.spans += directory.spans
        self.left_behind += [] if directory.whole else ["damaged Exif"]
        children = set(exif.CHILDREN.get(where, ()))
        for tag, span in zip(directory.tags, directory.spans, strict=False):
            code, name = tag.code, exif.name_of(where, tag.code)
            if code in children:
                children.remove(code)
                with self.sparing_the_picture("Exif"):
                    if tag.values[0]:
                        child = directories.read(file, tag.values[0], layout)
                        others += self.add_directory(file, child, layout, code)
            elif code == exif.ORIENTATION:
                self.add({"Orientation": tag.values[0]})
            elif code in adders:
                adders[code](directories.content(tag, layout.byte_order))
            elif code == exif.MAKER_NOTE and self.exif_block and not self.private.maker_note:
                content = self.exif_block[span.start : span.stop]
                note = MakerNote(content, span.start, layout.byte_order)
                self.private = self.private._replace(maker_note=note)
            elif code == exif.MAKER_NOTE:
                self.left_behind.append("the maker notes")
            elif code in (exif.CAMERA, exif.GPS, exif.INTEROP):
                self.left_behind.append(f"tag {code}")
            elif code in exif.ABOUT_THE_FILE:
                continue
            elif not name or tag.type >= directories.POINTER:
                others.append(tag)
            elif self.tags.setdefault(name, tag).values == tag.values:
                self.values[name] = exif.value_of(tag, name)
            else:
                self.left_behind.append(f"a second {name}")
        return others

    def add_private_tags(self, tags: list[Tag], size: int) -> None:
        """Carry the tags that cannot be offsets into the old file or block, which has this size."""
        carried: dict[int, Tag] = {}
        for tag in tags:
            offsets = tag.values if tag.type == directories.LONG else ()
            may_point = any(exif.HEADER_BYTES <= each < size for each in offsets)
            is_tied = tag.type >= directories.POINTER or tag.code in _TIED_TO_THE_SAMPLES
            if may_point or is_tied or carried.setdefault(tag.code, tag) != tag:
                self.left_behind.append(f"tag {tag.code}")
        self.private = self.private._replace(tags=tuple(carried.values()))

    def add_xmp(self, packet: bytes | None) -> None:
        if packet and self.xmp:
            self.left_behind += ["a second XMP packet"] * (packet != self.xmp)
        elif packet:
            with self.sparing_the_picture("XMP"):
                self.add(xmp.decode(packet))
                self.xmp = packet

    def add_iptc(self, block: bytes) -> None:
        with self.sparing_the_picture("IPTC"):
            self.add(iptc.decode(block))
            self.private = self.private._replace(iptc=self.private.iptc or block)
            differs = block.rstrip(b"\0") not in (b"", self.private.iptc.rstrip(b"\0"))
            self.left_behind += ["a second IPTC block"] * differs

    def add_photoshop(self, resources: bytes) -> None:
        with self.sparing_the_picture("Photoshop resources"):
            blocks, others = iptc.split_resources(resources)
            self.private = self.private._replace(photoshop=self.private.photoshop + others)
            for block in blocks:
                self.add_iptc(block)

    @contextmanager
    def sparing_the_picture(self, what: str) -> Iterator[None]:
        """Metadata that is damaged, or would cost too much, is no reason to refuse good pixels."""
        try:
            yield
        except OverflowError:
            self.left_behind.append(f"oversized {what}")
        except _DAMAGE:
            self.left_behind.append(f"damaged {what}")
