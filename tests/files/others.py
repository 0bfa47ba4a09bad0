"""Files as other libraries write and read them."""

import io
import os
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import OpenEXR
import tifffile
from PIL import Image, ImageCms

from bench.images import photo

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def linear_profile():
    """The sRGB profile with a gamma of 1 for its tone curve."""
    start = SRGB_PROFILE.index(b"para")
    return SRGB_PROFILE[:start] + struct.pack(">4s8xI", b"para", 65536) + SRGB_PROFILE[start + 16 :]


def sample(channels=3, dtype="uint8"):
    return photo(24, 36, channels, dtype).squeeze()


def _swap_red_and_blue(pixels):
    return pixels if pixels.ndim == 2 else pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]


def save(name, pixels, **options):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    if name.endswith(".exr"):
        layer = "Y" if pixels.ndim == 2 else "RGBA"[: pixels.shape[2]]
        OpenEXR.File(options, {layer: np.ascontiguousarray(pixels)}).write(name)
    elif pixels.dtype == np.uint8:
        Image.fromarray(pixels).save(name, **options)
    elif name.endswith(".tif"):
        tifffile.imwrite(name, pixels, photometric="rgb" if pixels.ndim == 3 else None, **options)
    else:
        assert cv2.imwrite(name, _swap_red_and_blue(pixels))


def load(name):
    if name.endswith(".exr"):
        (layer,) = OpenEXR.File(name).channels().values()
        return layer.pixels
    if name.endswith(".tif"):
        return tifffile.imread(name)
    return _swap_red_and_blue(cv2.imdecode(np.fromfile(name, np.uint8), cv2.IMREAD_UNCHANGED))


def encoded(format_name, pixels=None, **options):
    """The bytes of a file that Pillow writes."""
    file = io.BytesIO()
    Image.fromarray(sample() if pixels is None else pixels).save(file, format_name, **options)
    return file.getvalue()


def png_chunk(name, content):
    return len(content).to_bytes(4) + name + content + zlib.crc32(name + content).to_bytes(4)


def save_png_with(name, chunks, pixels=None):
    plain = encoded("png", pixels)
    added = b"".join(png_chunk(*each) for each in chunks.items())
    Path(name).write_bytes(plain[:33] + added + plain[33:])


def jpeg_segment(marker, content):
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


def save_exr(name, channels, **header):
    channels = {each: np.ascontiguousarray(pixels) for each, pixels in channels.items()}
    OpenEXR.File(header, channels).write(name)


def planes(count=5, dtype="uint16"):
    """A stack of grey planes that all differ."""
    return np.stack([np.roll(sample(1, dtype), 5 * index, axis=1) for index in range(count)])


def difference(one, other):
    """The mean absolute difference."""
    assert np.shape(one) == np.shape(other)
    return np.abs(np.asarray(one, float) - np.asarray(other, float)).mean()


def srgb(light):
    light = np.clip(light, 0, 1).astype(np.float64)
    return np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def box(name, content):
    return (8 + len(content)).to_bytes(4) + name + content


def with_boxes(data, in_index=b"", properties=()):
    """A HEIC or AVIF with more boxes in its index, and more properties for its first item."""

    def parts(content):
        while content:
            size = int.from_bytes(content[:4])
            yield content[4:8], content[8:size]
            content = content[size:]

    old = dict(parts(data))[b"meta"]
    index = dict(parts(old[4:]))
    inner = dict(parts(index[b"iprp"]))
    first, links = len(list(parts(inner[b"ipco"]))) + 1, inner[b"ipma"]
    added = bytes(0x80 * (each[4:8] == b"clap") + n for n, each in enumerate(properties, first))
    links = links[:10] + bytes([links[10] + len(added)]) + added + links[11:]
    index[b"iprp"] = box(b"ipco", inner[b"ipco"] + b"".join(properties)) + box(b"ipma", links)
    new = old[:4] + b"".join(box(*each) for each in index.items()) + in_index
    # The new index goes last, so that the offsets in it stay true.
    return data.replace(box(b"meta", old), box(b"free", bytes(len(old)))) + box(b"meta", new)


def exif_block(tags):
    """One directory of (code, type, count, the values' bytes)."""
    table, heap = b"", b""
    for code, kind, count, values in tags:
        place = (14 + 12 * len(tags) + len(heap)).to_bytes(4, "little")
        table += struct.pack("<HHI4s", code, kind, count, place if len(values) > 4 else values)
        heap += values * (len(values) > 4)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + table + bytes(4) + heap


def xmp_packet(elements="", attributes=""):
    prefixes = ("lab", "dc", "tiff", "mwg-rs", "stArea", "MPReg", "xmpMM")
    namespaces = " ".join(f'xmlns:{each}="urn:{each}"' for each in prefixes)
    return (
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f"<rdf:Description {namespaces} {attributes}>{elements}</rdf:Description></rdf:RDF>"
    ).encode()


def exr_with(attributes, pixels=None, **header):
    """The bytes of an OpenEXR file of one chunk, with more (name, type, value)."""
    save("plain.exr", sample(3, "float32")[:8] if pixels is None else pixels, **header)
    data = Path("plain.exr").read_bytes()
    os.remove("plain.exr")
    added = b"".join(b"\0".join([n, t, struct.pack("<i", len(v)) + v]) for n, t, v in attributes)
    table = next(at for at in range(len(data)) if data[at : at + 8] == struct.pack("<Q", at + 8))
    offset = struct.pack("<Q", table + 8 + len(added))
    return data[:8] + added + data[8:table] + offset + data[table + 8 :]
