"""The tags of GeoTIFF and GDAL, which place a picture on the Earth and mark its gaps."""

import re

from lumagrid._files.metadata import exif
from lumagrid._files.metadata.directories import ASCII, DOUBLE, SHORT
from lumagrid._files.metadata.gathering import Gathered
from lumagrid._files.metadata.packing import Packer
from lumagrid._files.picture import NO_DATA, Tag

# Names, with each tag's code and type.
_TAGS = {
    "GeoTIFF:ModelPixelScale": (33550, DOUBLE),
    "GeoTIFF:ModelTiepoint": (33922, DOUBLE),
    "GeoTIFF:ModelTransformation": (34264, DOUBLE),
    "GeoTIFF:GeoKeyDirectory": (34735, SHORT),
    "GeoTIFF:GeoDoubleParams": (34736, DOUBLE),
    "GeoTIFF:GeoAsciiParams": (34737, ASCII),
    "GeoTIFF:RPCCoefficients": (50844, DOUBLE),
    "GDAL:Metadata": (42112, ASCII),
    NO_DATA: (42113, ASCII),
}
_NUMBER = re.compile(r"[-+]?(nan|inf(inity)?|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)", re.IGNORECASE)
_STATISTICS = re.compile(r'\s*<Item name="STATISTICS_[^>]*>[^<]*</Item>')


def take(tags: list[Tag], found: Gathered) -> list[Tag]:
    """Move the tags of this kind into the metadata, and return the others."""
    names, others = {code: name for name, (code, _) in _TAGS.items()}, []
    for tag in tags:
        name = names.pop(tag.code, "")
        value = name and exif.value_of(tag, name)
        if name and (name != NO_DATA or _NUMBER.fullmatch(str(value).strip())):
            # GDAL trusts statistics that it finds, and any edit makes them false.
            found.values[name] = _STATISTICS.sub("", value) if isinstance(value, str) else value
        else:
            others.append(tag)
    return others


def tags_for(packer: Packer) -> list[Tag]:
    """At another size, the pixels no longer lie where the georeferencing says."""
    tags = []
    for name, (code, kind) in _TAGS.items():
        applies = name in packer.values and (packer.same_size or name.startswith("GDAL:"))
        if applies and (tag := exif.tag_for(code, packer.values[name], kind)):
            tags.append(tag)
            packer.mark_kept([name])
    return tags
