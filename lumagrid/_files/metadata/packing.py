"""Sharing a picture's metadata out among the blocks that a format has, and naming what is left."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from lumagrid._files.metadata import canon, exif, iptc, xmp
from lumagrid._files.picture import Picture, Private

# Entries that say only what every file implies.
_IMPLIED: dict[str, Any] = {
    "XResolution": 1,
    "YResolution": 1,
    "ResolutionUnit": "none",
    "PixelAspectRatio": 1,
    "screenWindowCenter": (0, 0),
    "screenWindowWidth": 1,
}
_PRIVATE_NAMES = {
    "maker_note": "the maker notes",
    "tags": "private tags",
    "photoshop": "Photoshop's resources",
    "iptc": "part of the IPTC",
    "trailer": "the data after the picture",
}
_NAMES_SHOWN = 12
_ISO, _OLD_ISO = "Exif:PhotographicSensitivity", "Exif:ISOSpeedRatings"
_IN_PIXELS = ("Exif:SubjectArea", "Exif:SubjectLocation")

Block = tuple[bytes, set[str]]  # With the names of the entries that it holds.


class Packer:
    """Each method packs what it can, and `losses` then names whatever none of them took."""

    def __init__(self, like: Picture, format_name: str, size: tuple[int, ...]) -> None:
        self.values = dict(like.metadata)
        self._storage, self._format = like._storage, format_name
        self._kept = {name for name in self.values if name.startswith(canon.PREFIX)}
        self._kept_private: set[str] = set()
        self.left_behind = list(like._storage.left_behind)
        # Private data may repeat anything, so it is not written once an entry has been edited.
        self._edited = not all(map(self._is_unchanged, like._storage.original_metadata))
        # Entries that stay out of Exif. XMP's ISO speed would take the tag of Exif's own.
        self._elsewhere: set[str] = set()
        iso = self.values.get(_ISO)
        if self._is_unchanged(_OLD_ISO) and iso not in (None, self.values[_OLD_ISO]):
            self._elsewhere.add(_OLD_ISO)
        self.same_size = like._storage.size in (None, size)
        for name in () if self.same_size else filter(self._is_unchanged, _IN_PIXELS):
            del self.values[name]

    def _is_unchanged(self, name: str) -> bool:
        if name not in self.values or name not in self._storage.original_metadata:
            return False
        new, old = self.values[name], self._storage.original_metadata[name]
        return new is old or repr(new) == repr(old)  # As `==`, but for arrays and NaN too.

    def mark_kept(self, names: Iterable[str]) -> None:
        self._kept.update(names)

    def remaining(self) -> dict[str, Any]:
        return {name: value for name, value in self.values.items() if name not in self._kept}

    def private(self, *parts: str) -> Private:
        """Those parts of the private data that may be written, which the caller then does."""
        if self._edited:
            return Private()
        if self._storage.format != self._format:
            parts = tuple(part for part in parts if part not in ("blocks", "trailer"))
        self._kept_private.update(parts)
        return Private(**{part: getattr(self._storage.private, part) for part in parts})

    def blocks(self) -> list[tuple[str, bytes]]:
        """For a file of the same format: the blocks of unchanged entries, and the private ones."""
        sources = self._storage.sources if self._storage.format == self._format else ()
        kept = [each for each in sources if self._is_unchanged(each[0])]
        self.mark_kept(entry for entry, *_ in kept)
        self._elsewhere |= {entry for entry, *_ in kept} - self._storage.tags.keys()
        return [*((name, content) for _, name, content in kept), *self.private("blocks").blocks]

    def _tags_for(self, values: Mapping[str, Any]) -> tuple[exif.Directories, set[str]]:
        values = {name: each for name, each in values.items() if name not in self._elsewhere}
        return exif.tags_for(values, self._storage.tags)

    def exif_tags(self) -> exif.Directories:
        """For a little-endian TIFF."""
        tags, names = self._tags_for(self.values)
        self.mark_kept(names)
        if self._storage.byte_order == ">":
            return {where: list(map(exif.as_little_endian, each)) for where, each in tags.items()}
        return tags

    def exif(self, limit: int | None = None) -> bytes:
        private, order = self.private("maker_note", "tags"), self._storage.byte_order

        def encode(values: Mapping[str, Any]) -> Block:
            tags, names = self._tags_for(values)
            return exif.block(tags, private.tags, private.maker_note, order), names

        if limit and len(encode(self.values)[0]) > limit:  # What we understand comes first.
            self._kept_private -= {"maker_note", "tags"}
            private = Private()
        return self._within(limit, encode)

    def iptc(self, limit: int | None = None) -> bytes:
        """The old block, unless an entry has been added since."""
        old, original = self._storage.private.iptc, self._storage.original_metadata
        added = any(name.startswith("IPTC:") for name in self.values.keys() - original.keys())
        if old and not added and self.private("iptc").iptc:
            self.mark_kept(iptc.decode(old))
            return old
        return self._within(limit, iptc.encode)

    def resources(self, iptc_limit: int | None = None) -> bytes:
        """Photoshop's resources, with IPTC as the first of them."""
        return iptc.as_resource(self.iptc(iptc_limit)) + self.private("photoshop").photoshop

    def xmp(self, limit: int | None = None, leave_text: bool = False) -> bytes:
        """The old packet as far as it still holds, and whatever has found no other place.

        With `leave_text`, text that has no standard property is left to the caller.
        """

        def encode(values: Mapping[str, Any]) -> Block:
            additions = {
                name: value
                for name, value in values.items()
                if (name not in self._kept or name.startswith("IPTC:"))
                and (xmp.has_standard_property(name) or not (leave_text and isinstance(value, str)))
            }
            unchanged = set(filter(self._is_unchanged, values))
            return xmp.encode(self._storage.xmp, unchanged, additions)

        packet, names = encode(self.values)
        if limit and len(packet) > limit:
            self.left_behind += ["part of the XMP"] * bool(self._storage.xmp)
            return self._within(limit, encode)
        self.mark_kept(names)
        return packet

    def _within(self, limit: int | None, encode: Callable[[Mapping[str, Any]], Block]) -> bytes:
        """Encode, leaving out the longest entries until the block fits."""
        values, longest = self.values, limit or 0
        block, names = encode(values)
        while limit and len(block) > limit:
            short = {name: each for name, each in values.items() if len(str(each)) < longest}
            if not short:
                return b""
            block, names = encode(short) if len(short) < len(values) else (block, names)
            values, longest = short, longest // 2
        self.mark_kept(names)
        return block

    def losses(self) -> list[str]:
        names = [name for name, value in self.remaining().items() if not self._implied(name, value)]
        private, original = self._storage.private, self._storage.original_metadata
        for part in (part for part in Private._fields if part not in self._kept_private):
            if part == "blocks":
                names += dict.fromkeys(name for name, _ in private.blocks)
            elif part == "iptc" and not iptc.says_more(private.iptc, original):
                continue
            elif getattr(private, part):
                names.append(_PRIVATE_NAMES[part])
        if self._storage.stack and self._format != "TIFF":
            names.insert(0, f"the {self._storage.stack.dialect} axes and scale")
        names = self.left_behind + [self._described(name) for name in names]
        more = f" and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN)
        shown = ", ".join(names[:_NAMES_SHOWN])
        return [f"this {self._format} could not keep some metadata: {shown}{more}"] if names else []

    def _implied(self, name: str, value: Any) -> bool:
        if name == "PixelAspectRatio" and "XResolution" in self._kept:
            return True
        return name in _IMPLIED and np.array_equal(value, _IMPLIED[name])

    def _described(self, name: str) -> str:
        value = self.values.get(name)
        if isinstance(value, str) and len(value) > 1000:
            return f"{name} (a text of {len(value)} characters)"
        return name
