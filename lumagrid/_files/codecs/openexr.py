"""OpenEXR, through OpenImageIO."""

import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import numpy as np
import OpenImageIO as oiio

from lumagrid._files import colour
from lumagrid._files.codecs import (
    Decoded,
    Draft,
    UnsupportedError,
    exr_header,
    openimageio,
    require_within_limit,
)
from lumagrid._files.metadata import text
from lumagrid._files.metadata.gathering import Gathered
from lumagrid._files.picture import Channels
from lumagrid._files.pixels import as_type, premultiply

# Attributes that describe one file's encoding or preview, or that are written anew.
_ABOUT_THE_FILE = re.compile(
    r"oiio:(SHA-1|(Average|Constant)Color)|openexr:.*|channels|compression|...CompressionLevel"
    r"|(data|display)Window|lineOrder|tiles|type|chunkCount|preview|acesImageContainerFlag"
    r"|Orientation|pixelAspectRatio|xDensity|[XY]Resolution"
)
# These are no entries: OpenImageIO makes them up, or they would be false in another format.
_NO_ENTRY = re.compile(
    r"(oiio|openexr):.*|ICCProfile.*|thumbnail_.*|Orientation|compression|planarconfig|CICP"
    r"|colorInteropID|name|type|version|chunkCount|textureformat|acesImageContainerFlag",
    re.IGNORECASE,
)
_ENTRIES = {
    **{"owner": "Copyright", "comments": "ImageDescription", "capDate": "DateTime"},
    **{"expTime": "ExposureTime", "aperture": "FNumber", "framesPerSecond": "FramesPerSecond"},
    **{"timeCode": "smpte:TimeCode", "keyCode": "smpte:KeyCode", "worldToCamera": "worldtocamera"},
    **{"worldToNDC": "worldtoNDC", "colorInteropID": "chromaticities"},
}
# The Python bindings can set attributes of no narrower type.
_SETTABLE = re.compile(r"(float|u?int|matrix|rational|timecode|keycode|vector|point|box)(?!8|16)")
_MAIN_LAYER = re.compile(r"(.*\.)?(combined|beauty|rgba?|image)\.", re.IGNORECASE)
_ACES_WHITE = (0.32168, 0.33767)
# Newer renderers name their colour space in place of giving its chromaticities.
_NAMED_SPACES = {
    "lin_ap0_scene": (0.7347, 0.2653, 0.0, 1.0, 0.0001, -0.077, *_ACES_WHITE),
    "lin_ap1_scene": (0.713, 0.293, 0.165, 0.830, 0.128, 0.044, *_ACES_WHITE),
    "lin_p3d65_scene": colour.DISPLAY_P3,
    "lin_rec2020_scene": colour.REC_2020,
}
_RATIOS = ("XResolution", "YResolution", "PixelAspectRatio")
_CORE = "openexr:core"
_choosing_reader = threading.Lock()


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[Any]:
    """Only OpenImageIO's C++ reader knows luminance and chroma, and a global setting selects it."""
    with ExitStack() as stack:
        with _choosing_reader:
            before = oiio.get_int_attribute(_CORE)
            oiio.attribute(_CORE, 0)
            try:
                source = stack.enter_context(openimageio.opened(file, ".exr"))
            finally:
                oiio.attribute(_CORE, before)
        yield source


def decode(file: IO[bytes], every_page: bool) -> Decoded:
    with _opened(file) as source:
        spec = oiio.ImageSpec(source.spec())
        if spec.deep:
            raise UnsupportedError("it is a deep image: flatten it")
        names = spec.channelnames
        chosen, channels = _choose_channels(names)
        formats = {str(spec.channelformat(index)) for index in chosen}
        if not formats <= {"half", "float"}:
            raise UnsupportedError("its pixels are uint32: save it as half or float")
        dtype = oiio.TypeDesc("half" if str(spec.format) == "half" else "float")
        total, parts = spec.get_int_attribute("oiio:subimages", 1), 1
        while every_page and parts < total and _is_alike(source.spec(parts, 0), spec):
            parts += 1
        span = range(min(chosen), max(chosen) + 1)
        require_within_limit(parts, spec.height, spec.width, len(span) * dtype.size())
        pages = [openimageio.pixels_of(source, part, span, dtype) for part in range(parts)]
        has_levels = source.seek_subimage(0, 1)
        source.geterror()
    pixels = np.stack(pages) if parts > 1 else pages[0][None]
    decoded = Decoded(
        pixels=pixels if chosen == list(span) else pixels[..., np.subtract(chosen, span.start)],
        metadata=_gather(spec, exr_header.read(file)),
        more_pages=parts < total,
        channels=channels,
        premultiplied=True,
        windows=(
            (spec.x, spec.y, spec.width, spec.height),
            (spec.full_x, spec.full_y, spec.full_width, spec.full_height),
        ),
    )
    if others := [each for index, each in enumerate(names) if index not in chosen]:
        decoded.losses.append(
            f"only colour and alpha were read, not the channels {', '.join(others)}"
        )
    elif (own := tuple(names[index] for index in chosen)) != _names_for(channels):
        decoded.channels = channels._replace(names=own)
    decoded.metadata.left_behind += ["the smaller levels of the texture"] * has_levels
    if total == 1:
        with decoded.metadata.sparing_the_picture("table of chunks"):
            decoded.add_trailer(exr_header.trailer(file, spec.tile_width > 0))
    return decoded


def _is_alike(part: Any, first: Any) -> bool:
    return not part.deep and (part.roi, part.channelnames) == (first.roi, first.channelnames)


def _choose_channels(names: tuple[str, ...]) -> tuple[list[int], Channels]:
    """Leave out a render's depth and other passes, which would be taken for colour or alpha."""
    layers = list(dict.fromkeys(name[: name.rfind(".") + 1] for name in names))
    layers.sort(key=lambda layer: (layer != "", not _MAIN_LAYER.fullmatch(layer)))
    for layer in layers:
        own = {name.removeprefix(layer) for name in names if name.startswith(layer)}
        # Y beside X is a coordinate, as of a normal or a motion vector.
        for letters in ("RGBA", "RGB", "rgba", "rgb", *(() if "X" in own else ("YA", "Y"))):
            if set(letters) <= own:
                chosen = [names.index(layer + letter) for letter in letters]
                return chosen, Channels.usual(len(chosen))
    alpha = names.index("A") if "A" in names[1:] else None
    return list(range(len(names))), Channels(len(names), colours=1, alpha=alpha, names=names)


def _gather(spec: Any, attributes: dict[str, bytes]) -> Gathered:
    found = Gathered(orientation=spec.get_int_attribute("Orientation"))
    for item in spec.extra_attribs:
        if _NO_ENTRY.fullmatch(item.name):
            continue
        is_text = item.type == oiio.TypeString
        value = text.decode(spec.get_bytes_attribute(item.name)) if is_text else item.value
        if value is not None:
            found.values[item.name], found.attribute_types[item.name] = value, str(item.type)
    if chromaticities := _NAMED_SPACES.get(spec.get_string_attribute("colorInteropID")):
        found.add({"chromaticities": chromaticities})
    for name, whole in attributes.items():
        entry = name if name in found.values else _ENTRIES.get(name)
        if _ABOUT_THE_FILE.fullmatch(name) or whole.startswith(b"version\0int\0"):
            continue
        if entry in found.values:
            found.sources.append((entry, name, whole))
        else:
            found.blocks.append((name, whole))
    return found


def encode(file: IO[bytes], draft: Draft) -> None:
    pixels, channels, storage = draft.pixels, draft.channels, draft.like._storage
    if channels.alpha is not None:
        pixels = as_type(premultiply(pixels, channels, storage.premultiplied), pixels.dtype)
    height, width, count = pixels.shape
    spec = oiio.ImageSpec(width, height, count, "half" if pixels.dtype == np.float16 else "float")
    spec.channelnames = channels.names or _names_for(channels)
    spec.alpha_channel = -1 if channels.alpha is None else channels.alpha
    packer = draft.packer
    old = dict(packer.blocks())
    for name, value in packer.values.items():
        if _set(spec, name, value, storage.attribute_types.get(name, "")):
            packer.mark_kept([name])
    spec["compression"] = "zip"
    if storage.windows and storage.windows[0][2:] == (spec.width, spec.height):
        data, display = storage.windows
        spec.x, spec.y = data[:2]
        spec.full_x, spec.full_y, spec.full_width, spec.full_height = display
    with openimageio.saved(pixels, spec, ".exr") as result:
        exr_header.copy_with(old, result, file)


def _names_for(channels: Channels) -> tuple[str, ...]:
    """Channels are stored in the order of their names, so those of bands are padded with zeros."""
    names = [f"channel{index:0{len(str(channels.total - 1))}}" for index in range(channels.total)]
    if channels.colours == 3 or not channels.bands:
        names[: channels.colours] = "RGB" if channels.colours == 3 else "Y"
    if channels.alpha is not None:
        names[channels.alpha] = "A"
    return tuple(names)


def _set(spec: Any, name: str, value: Any, kind: str) -> bool:
    """Set an attribute, if OpenEXR has a type for it."""
    if name in _RATIOS and not (isinstance(value, int | float) and 1e-3 <= value <= 1e6):
        return False  # OpenEXR would refuse the whole file for the shape of its pixels.
    if isinstance(value, str):
        spec.attribute(name, text.encode(value))
    elif _SETTABLE.match(kind):
        spec.attribute(name, kind, value)
    else:
        items = np.ravel(value).tolist()
        kinds = {int: "int", float: "float", bool: "int", str: "string"}
        if not (items and (kind := kinds.get(type(items[0]), ""))):
            return False
        if kind == "int" and not -(2**31) <= min(items) <= max(items) < 2**31:
            return False
        spec.attribute(name, f"{kind}[{len(items)}]" if items[1:] else kind, tuple(items))
    return True
