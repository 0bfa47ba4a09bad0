"""What a TIFF holds besides its pixels and the tags of its first page."""

from typing import Any

import tifffile

from lumagrid._files.codecs import Decoded
from lumagrid._files.codecs.tiff import stacks
from lumagrid._files.metadata import exif

_PAGE_NUMBER, _PALETTE = 297, 320
_SLACK = 4096  # Programs that edit a TIFF in place leave its old directory behind.


def implied_tags(page: Any) -> list[int]:
    """A page's number says nothing if it only counts the pages, from 0 or from 1."""
    numbers = page.tags.valueof(_PAGE_NUMBER)
    counts = isinstance(numbers, tuple) and numbers[0] in (page.index, page.index + 1)
    return [_PAGE_NUMBER] if counts else []


def account_for(tiff: Any, pages: list[Any], run: Any, decoded: Decoded) -> None:
    found, file, first = decoded.metadata, tiff.filehandle, tiff.pages.first

    def content(tag: Any) -> bytes:
        file.seek(tag.valueoffset)
        return file.read(tag.valuebytecount)

    firsts = {(tag.code, content(tag)) for tag in first.tags}
    own: dict[int, bool] = {}  # Whether any later page has its own value for a tag.
    spans = list(found.spans)
    seen: set[int] = set()  # The offsets of values, which pages may share.
    for page in (each.aspage() for each in pages):
        ignored = {*exif.ABOUT_THE_FILE, exif.ORIENTATION, *implied_tags(page)}
        if decoded.stack and decoded.stack.lookup_table is not None:  # It was not applied.
            ignored.remove(_PALETTE)
        for tag in page.tags if page.offset != first.offset else ():
            is_shape = tag.code == stacks.DESCRIPTION and stacks.is_bare_shape(tag.value)
            if tag.code not in ignored and not is_shape:
                is_same = tag.valueoffset in seen or (tag.code, content(tag)) in firsts
                own[tag.code] = own.get(tag.code, False) or not is_same
        spans += _spans(page, tiff.tiff, seen)
        seen.update(tag.valueoffset for tag in page.tags)
    decoded.repeated_tags = frozenset(code for code in own if not own[code])
    names = (tifffile.TIFF.TAGS.get(code, f"tag {code}") for code in own if own[code])
    found.left_behind += [f"the {name} of its later pages" for name in names]
    if run is not None:
        spans.append(range(first.dataoffsets[0], first.dataoffsets[0] + run.nbytes))
    if len(pages) >= len(tiff.pages) and not first.subifds:  # Any others have been named.
        _account_for_bytes(file, spans, first.nbytes, decoded)


def _spans(page: Any, form: Any, seen: set[int]) -> list[range]:
    """The bytes of a page's directory, of its tags' values and of its pixels."""
    values = [(tag.valueoffset, tag.valuebytecount) for tag in page.tags]
    table = form.tagnosize + len(values) * form.tagsize + form.offsetsize
    # tifffile leaves unused copies of the values that a page shares with an earlier one.
    if any(at in seen for at, _ in values):
        table += sum(length for _, length in values if length > form.offsetsize)
    pixels = zip(page.dataoffsets, page.databytecounts, strict=False)
    return [range(at, at + length) for at, length in [(page.offset, table), *values, *pixels]]


def _account_for_bytes(file: Any, spans: list[range], page_bytes: int, decoded: Decoded) -> None:
    """Look for bytes to which no tag points: a trailer, or pages without a directory."""
    position = 0
    for span in [*sorted(spans, key=lambda span: span.start), range(file.size, file.size)]:
        gap, is_last = span.start - position, span.start >= file.size
        if gap > 0 and (is_last or gap >= min(max(page_bytes, 256), _SLACK)):
            file.seek(position)
            if file.read(min(gap, file.size)).strip(b"\0\xff"):
                loss = f"{gap} bytes to which no tag points"
                if gap >= page_bytes:
                    decoded.losses.append(f"{loss}, and which may be further pages, were left out")
                else:
                    decoded.metadata.left_behind.append(loss)
                return
        position = max(position, span.stop)
