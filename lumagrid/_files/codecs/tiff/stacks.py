"""The descriptions in which ImageJ, OME and tifffile give a stack's axes and scale.

Readers trust them over the pages themselves, so each is written again only as far as it is true.
"""

import json
import math
import re
from typing import Any

import tifffile

from lumagrid._files.codecs import Draft
from lumagrid._files.metadata import text, xmp
from lumagrid._files.metadata.directories import ASCII
from lumagrid._files.metadata.gathering import Gathered
from lumagrid._files.picture import Stack, Tag

IMAGEJ, OME, SHAPED = "ImageJ", "OME", "tifffile"
DESCRIPTION, IMAGEJ_TAGS = 270, (50838, 50839)
_PADDING = 1024  # Bytes that a writer may leave after the pixels.
_OME_TYPES = {"float32": "float", "float64": "double"}
_IMAGEJ_AXES = re.compile(rb"^(images|channels|slices|frames|hyperstack|mode|order)=.*\n?", re.M)
_EARLY_SHAPE = re.compile(r"shape=\([\d, ]+\)")
_BARE_SHAPE = re.compile(
    r'(\{"shape": ?\[[\d, ]*](, "truncated": true)?}|shape=\([\d, ]+\))?( oiio:SHA-1=\w+)?'
)
_STACK_NOTE = re.compile(r'\{"shape": ?\[|shape=\(\d|ImageJ=|SCIFIO=|.*OME>\s*$', re.DOTALL)


def is_bare_shape(description: Any) -> bool:
    """Whether a description says no more than how many pages and pixels there were."""
    return isinstance(description, str) and bool(_BARE_SHAPE.fullmatch(description))


def describe(tiff: Any, found: Gathered, as_stored: bool) -> Stack | None:
    """Of the first page's descriptions, one may be a caption, and one that of the stack."""
    captions: dict[str, Tag] = {}
    notes = []
    for tag in tiff.pages.first.tags.getall(DESCRIPTION, []):
        tiff.filehandle.seek(tag.valueoffset)
        raw = tiff.filehandle.read(tag.valuebytecount)
        words = text.decode(raw.partition(b"\0")[0])
        if not _STACK_NOTE.match(words):
            captions |= {words: Tag(DESCRIPTION, ASCII, raw)} if words else {}
        elif not is_bare_shape(words):
            notes.append(words)
    for words, tag in list(captions.items())[:1]:
        found.values["ImageDescription"], found.tags["ImageDescription"] = words, tag
    stack = None
    with found.sparing_the_picture("description of the stack"):
        stack = _stack(tiff, notes, found, as_stored)
    if len(captions) > 1 or len(notes) > (stack is not None):
        found.left_behind.append("a further description")
    return stack


def _stack(tiff: Any, notes: list[str], found: Gathered, as_stored: bool) -> Stack | None:
    first = tiff.pages.first
    if tiff.is_ome:
        tiff.is_ome = False  # Unless it is true, its pages are read as those of any TIFF.
        description = first.description.encode()
        if own := _for_this_file(description, len(tiff.pages), first.samplesperpixel):
            tiff.is_ome, first.description = True, own
            return Stack(OME, description)
        found.left_behind.append("OME metadata that does not describe this file alone")
        notes[:] = [each for each in notes if each.strip() != first.description]
    if tiff.is_imagej:
        palette = first.photometric == tifffile.PHOTOMETRIC.PALETTE
        extras, stored = first.tags.valueof("IJMetadata", {}), first.tags.get("IJMetadata")
        # The tag that tifffile would write is shorter if it did not understand all of the old one.
        rebuilt = tifffile.imagej_metadata_tag(extras, "<")
        if stored and not (rebuilt and len(rebuilt[0][3]) == stored.count):
            found.left_behind.append("part of ImageJ's metadata")
        words = next((each for each in notes if each.startswith(IMAGEJ)), first.imagej_description)
        return Stack(
            IMAGEJ,
            text.encode(words),
            imagej_extras=extras,
            lookup_table=first.colormap if as_stored and palette else None,
            inverted=as_stored and first.photometric == tifffile.PHOTOMETRIC.MINISWHITE,
        )
    if _notes(first.shaped_description).keys() - {"shape", "truncated"}:
        return Stack(SHAPED, first.shaped_description.encode())
    return None


def _notes(description: str | bytes | None) -> dict[str, Any]:
    try:
        return dict(json.loads(description or "{}"))
    except ValueError:  # Early versions of tifffile wrote the shape alone, and not as JSON.
        return {}


def pages_in_run(tiff: Any) -> int:
    """How many pages the description promises, if only the first of them has a directory."""
    first = tiff.pages.first
    if tiff.pages.is_multipage or not first.is_contiguous or first.dataoffsets[0] < first.offset:
        return 1
    # Programs that take one page out of a stack often leave its description as it was.
    bytes_after = tiff.filehandle.size - first.dataoffsets[0] - first.nbytes
    if bytes_after < min(first.nbytes // 4, _PADDING):
        return 1
    if tiff.is_imagej and not tiff.is_ome:
        return int(tiff.imagej_metadata.get("images", 1))
    notes = _notes(first.shaped_description)
    return math.prod(notes["shape"]) // first.size if notes.get("truncated") else 1


def distrust_stale_axes(tiff: Any) -> None:
    """Go by the pages themselves if the description was written for others."""
    first, pages = tiff.pages.first, max(len(tiff.pages), pages_in_run(tiff))
    if tiff.is_imagej and (
        tiff.imagej_metadata.get("images", 1) > pages or tiff.pages[-1].shape != first.shape
    ):
        tiff.is_imagej = False
    if tiff.is_shaped and not _shape_may_be_true(first.shaped_description, pages * first.size):
        tiff.is_shaped = False


def _shape_may_be_true(description: str, samples: int) -> bool:
    notes = _notes(description)
    early = _EARLY_SHAPE.fullmatch(description)
    shape = list(map(int, re.findall(r"\d+", description))) if early else notes.get("shape")
    if not (isinstance(shape, list) and all(isinstance(side, int) for side in shape)):
        return False
    # A series without directories for its later pages cannot be counted by them.
    return bool(notes.get("truncated")) or math.prod(shape) <= samples


def _images(document: Any) -> list[Any]:
    return document.getElementsByTagNameNS("*", "Pixels")


def _samples(image: Any) -> int:
    return math.prod(int(image.getAttribute(f"Size{axis}")) for axis in "ZCT")


def _for_this_file(description: bytes, pages: int, channels: int) -> str | None:
    """OME's description without the file's old name, if it is true of this file alone."""
    try:
        document = xmp.parse_xml(description)
        images = _images(document)
        promised = sum(map(_samples, images))
        places = document.getElementsByTagNameNS("*", "TiffData")
        counts = (
            each.getAttribute(name) for each in places for name in ("PlaneCount", "NumPlanes")
        )
        placed = sum(abs(int(count or 0)) for count in counts)
    except ValueError:
        return None
    files = document.getElementsByTagNameNS("*", "UUID")
    located = all(each.getElementsByTagNameNS("*", "TiffData") for each in images)
    if not (located and 0 < promised <= pages * channels and placed <= pages * channels):
        return None
    if len({each.toxml() for each in files}) > 1:
        return None
    for each in files:
        each.parentNode.removeChild(each)
    return xmp.as_text(document)


def options_for(draft: Draft) -> tuple[dict[str, Any], bool]:
    """The keywords for tifffile that describe a stack, and whether they keep all that was said."""
    storage, batch = draft.like._storage, draft.pixels.shape[:-3]
    stack = storage.stack
    if stack is None:
        return {"metadata": {} if len(batch) > 1 else None}, True
    same_axes = batch == storage.batch or math.prod(batch) == math.prod(storage.batch) == 1
    return {IMAGEJ: _imagej, OME: _ome, SHAPED: _shaped}[stack.dialect](stack, draft, same_axes)


def _imagej(stack: Stack, draft: Draft, same_axes: bool) -> tuple[dict[str, Any], bool]:
    pages, description = math.prod(draft.pixels.shape[:-3]), stack.description
    promised = re.search(rb"^images=(\d+)", description, re.M)
    whole = same_axes and pages == (int(promised[1]) if promised else 1)
    extras = dict(stack.imagej_extras)
    if not whole:
        axes = f"\nimages={pages}\nslices={pages}\n" if pages > 1 else "\n"
        description = _IMAGEJ_AXES.sub(b"", description).rstrip() + axes.encode()
        extras = {name: extras[name] for name in extras.keys() & {"Info", "Properties"}}
    options: dict[str, Any] = {
        "description": description,
        "metadata": None,
        "extratags": list(tifffile.imagej_metadata_tag(extras, "<")),
    }
    table, is_grey = stack.lookup_table, draft.channels.total == 1
    if is_grey and stack.inverted:
        options["photometric"] = "miniswhite"
    elif is_grey and table is not None and table.shape[1] == 256**draft.pixels.itemsize:
        options.update(photometric="palette", colormap=table)
    return options, whole


def _ome(stack: Stack, draft: Draft, same_axes: bool) -> tuple[dict[str, Any], bool]:
    document: Any = xmp.parse_xml(stack.description)
    images = _images(document)
    *batch, height, width, channels = draft.pixels.shape
    dtype = draft.pixels.dtype.name
    if not (same_axes and sum(map(_samples, images)) == math.prod(batch) * channels):
        if len(batch) > 1 or (channels > 1 and draft.channels.colours == 1):
            return {"metadata": {}}, False
        scale = {name: each for name, each in images[0].attributes.items() if "Physical" in name}
        axes = "Z" * len(batch) + "YX" + "S" * (channels > 1)
        return {"ome": True, "metadata": {"axes": axes, **scale}}, False
    page = 0
    for image in images:
        facts = {"SizeX": width, "SizeY": height, "Type": _OME_TYPES.get(dtype, dtype)}
        facts |= {"BigEndian": "false", "Interleaved": "true" if channels > 1 else "false"}
        for name, fact in facts.items():
            image.setAttribute(name, str(fact))
        if image.hasAttribute("SignificantBits"):  # A filter may use the bits that were spare.
            image.removeAttribute("SignificantBits")
        # The planes now lie in order, in this file, whatever its name.
        first, *others = image.getElementsByTagNameNS("*", "TiffData")
        planes = document.createElement(first.tagName)
        planes.setAttribute("IFD", str(page))
        planes.setAttribute("PlaneCount", str(_samples(image) // channels))
        image.replaceChild(planes, first)
        for other in others:
            image.removeChild(other)
        page += _samples(image) // channels
    if document.documentElement.hasAttribute("UUID"):
        document.documentElement.removeAttribute("UUID")
    words = f'<?xml version="1.0" encoding="UTF-8"?>{xmp.as_text(document)}'
    return {"description": words.encode(), "metadata": None}, True


def _shaped(stack: Stack, draft: Draft, same_axes: bool) -> tuple[dict[str, Any], bool]:
    notes = _notes(stack.description)
    *batch, height, width, channels = draft.pixels.shape
    shape, axes = notes.pop("shape", None), notes.get("axes")
    notes.pop("truncated", None)
    if not axes or (same_axes and shape == [*batch, height, width, *[channels] * (channels > 1)]):
        return {"metadata": notes}, True
    # The samples of a pixel may have moved to the end. Other axes hold only where they were.
    others = str(notes.pop("axes")).replace("S", "")
    if not (same_axes and others.endswith("YX") and len(others) >= len(batch) + 2):
        return {"metadata": notes}, False
    notes["axes"] = others[: len(batch)] + "YX" + "S" * (channels > 1)
    return {"metadata": notes}, len(others) == len(batch) + 2  # Or axes of length 1 are gone.
