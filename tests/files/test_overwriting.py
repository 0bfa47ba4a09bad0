"""Whatever is put into a file, `--overwrite` keeps all of it or leaves the file alone.

Each addition holds a mark of its own, which is looked for in the bytes of the result.
"""

import collections
import io
import struct
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.files import others
from tests.files.others import box, encoded, jpeg_segment, png_chunk, sample

PIXELS = sample()
NAMES = st.text("abcdXYZ", min_size=4, max_size=4).map(str.encode)
TAG_CODES = st.sampled_from([11, 269, 270, 285, 305, 315, 33432, 37510]) | st.integers(600, 65535)
STRUCTURAL_TAGS = {
    *(700, 33723, 34377, 34665, 34853, 40965),  # Blocks and pointers.
    *(4096, 4097, 4098, 37121, 37122, 40962, 40963, 59932, 59933, 50674),  # The encoding.
    *(20624, 20625, 20752, 20753, 20754, *range(32995, 32999)),
}


class Additions:
    """Draws what goes into one file, and remembers it."""

    def __init__(self, data):
        self.draw, self.marks, self.pages = data.draw, [], 1

    def mark(self):
        self.marks.append(b"mark%04dQ..." % len(self.marks))
        return self.marks[-1]

    def some(self, strategy=NAMES, most=2):
        """Often nothing, so that one refused addition does not hide all the others."""
        return self.draw(st.just([]) | st.lists(strategy, max_size=most))

    def blob(self):
        return self.mark() + self.draw(st.binary(max_size=9))

    def trailer(self):
        return b"".join(self.blob() for _ in self.some(most=1))

    def tags(self):
        """Text, bytes and numbers, as (code, type, count, bytes). Codes may repeat."""
        codes = TAG_CODES.filter(lambda code: code not in STRUCTURAL_TAGS)
        drawn = self.some(st.tuples(codes, st.sampled_from([1, 2, 3, 4, 7])))
        return [(code, kind, 12 // {3: 2, 4: 4}.get(kind, 1), self.mark()) for code, kind in drawn]

    def xmp(self):
        names = self.some(st.sampled_from(["lab:Note", "dc:description", "tiff:Make"]))
        elements = "".join(f"<{name}>{self.mark().decode()}</{name}>" for name in names)
        return others.xmp_packet(elements) if names else b""

    def metadata(self):
        """As keywords for Pillow."""
        tags = self.tags()
        blocks = {"exif": tags and others.exif_block(tags), "xmp": self.xmp()}
        return {name: block for name, block in blocks.items() if block}

    def frames(self):
        self.pages += len(self.some(most=1))
        later = [Image.fromarray(PIXELS[::-1])] * (self.pages - 1)
        return {"save_all": True, "append_images": later} if later else {}


def jpeg(add):
    def segments():
        markers = add.some(st.integers(0xE0, 0xEF) | st.just(0xFE))
        plain = [jpeg_segment(marker, add.blob()) for marker in markers]
        packet = add.xmp()
        return b"".join(plain) + (
            packet and jpeg_segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0" + packet)
        )

    datasets = add.some(st.tuples(st.integers(1, 3), st.sampled_from([5, 25, 120, 221])))
    iptc = b"".join(struct.pack(">BBBH", 28, *each, 12) + add.mark() for each in datasets)
    resource = b"Photoshop 3.0\0008BIM\4\4\0\0" + len(iptc).to_bytes(4) + iptc
    extra = segments() + (iptc and jpeg_segment(0xED, resource))
    data = encoded("jpeg", progressive=add.draw(st.booleans()), extra=extra, **add.metadata())
    last_scan = data.rindex(b"\xff\xda")
    return data[:last_scan] + segments() + data[last_scan:] + add.trailer()


def png(add):
    def chunks():
        keywords = st.sampled_from([b"Comment", b"Software", b"Title", b"Orientation", b" "])
        forms = st.sampled_from([(b"tEXt", b"\0"), (b"iTXt", b"\0\0\0de\0\0")])
        texts = add.some(st.tuples(keywords, forms))
        return b"".join(
            [png_chunk(name, keyword + gap + add.mark()) for keyword, (name, gap) in texts]
            + [png_chunk(name, add.blob()) for name in add.some(NAMES)]
        )

    tags = add.tags()
    data = encoded("png", **add.frames(), exif=tags and others.exif_block(tags))
    return data[:33] + chunks() + data[33:-12] + chunks() + data[-12:] + add.trailer()


def tif(add):
    def write(pages, **options):
        tags = [
            (code, kind, n, np.frombuffer(v, f"u{12 // n}").tolist() if n < 12 else v)
            for code, kind, n, v in add.tags()
        ]
        tifffile.imwrite("made.tif", pages, extratags=tags, **options)

    dialect = add.draw(st.sampled_from([{}, {"metadata": None}, {"imagej": True}, {"ome": True}]))
    add.pages = add.draw(st.sampled_from([1, 2, 5]))
    write(others.planes(add.pages), photometric="minisblack", **dialect)
    for _ in add.some():
        add.pages += 1
        write(others.planes(add.pages)[-1], append="force", metadata=None)
    return Path("made.tif").read_bytes() + add.trailer()


def webp(add):
    data = encoded("webp", lossless=True, **add.frames(), **add.metadata())[8:]
    for name in add.some(NAMES | st.sampled_from([b"EXIF", b"XMP "])):
        data += name + (12).to_bytes(4, "little") + add.mark()
    return b"RIFF" + len(data).to_bytes(4, "little") + data + add.trailer()


def _with_boxes(add, data):
    def boxes():
        return [box(name, add.blob()) for name in add.some(NAMES, most=1)]

    return others.with_boxes(data, b"".join(boxes()), boxes()) + b"".join(boxes()) + add.trailer()


def avif(add):
    return _with_boxes(add, encoded("avif", speed=10, **add.frames(), **add.metadata()))


def heic(add):
    file = pillow_heif.from_bytes("RGB", (36, 24), PIXELS.tobytes())
    for image in add.frames().get("append_images", ()):
        file.add_from_pillow(image)
    kinds = add.some(st.sampled_from(["mime", "iptc", "uri "]), most=1)
    items = [{"type": kind, "content_type": "text/plain", "data": add.blob()} for kind in kinds]
    options = {"metadata": items, "enc_params": {"preset": "ultrafast"}, **add.metadata()}
    file.save(data := io.BytesIO(), **options)
    return _with_boxes(add, data.getvalue())


def exr(add):
    names = NAMES | st.sampled_from([b"owner", b"Copyright", b"jpeg:note", b"myOrientation"])
    kinds = st.sampled_from([b"string", b"v3i", b"v3f", b"unheard"])
    attributes = dict(add.some(st.tuples(names, kinds), most=4))
    return others.exr_with([(*each, add.mark()) for each in attributes.items()]) + add.trailer()


def hdr(add):
    data = cv2.imencode(".hdr", sample(3, "float32"))[1].tobytes()
    starts = add.some(st.sampled_from([b"# ", b"VIEW=", b"SOFTWARE=", b"\t", b""]))
    lines = b"".join(start + add.mark() + b"\n" for start in starts)
    return data.replace(b"FORMAT", lines + b"FORMAT", 1) + add.trailer()


MAKERS = {"jpg": jpeg} | {make.__name__: make for make in (png, tif, webp, avif, heic, exr, hdr)}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", MAKERS)
def test_all_additions_stay_or_the_file_does(run, suffix):
    path, outcomes = Path(f"in.{suffix}"), collections.Counter()

    @settings(max_examples=25 if suffix in ("avif", "heic") else 60)
    @given(st.data())
    def check(data):
        add = Additions(data)
        path.write_bytes(before := MAKERS[suffix](add))
        outcome = run(f"blur {path} -o {path} --overwrite --size 1 --backend reference")
        after = path.read_bytes()
        if outcome.status:
            assert (outcome.status, after) == (1, before)
            assert f"{path} was not replaced" in outcome.err
            return
        outcomes["replaced with additions"] += bool(add.marks)
        assert [mark for mark in add.marks if mark in before and mark not in after] == []
        if suffix == "tif":
            with tifffile.TiffFile(path) as tiff:
                assert np.array_equal(
                    [page.asarray() for page in tiff.pages], others.planes(add.pages)
                )
        else:
            assert add.pages == 1

    check()
    assert outcomes["replaced with additions"], "refusing every file would pass too"
