"""Image files.

`reading` and `writing` do what is the same for all formats. Each module of `codecs` deals with one
format, and is imported, with its library, only when a file of that format is first met. `metadata`
translates Exif, XMP and IPTC, which most formats share.
"""

from lumagrid._files.picture import Picture
from lumagrid._files.reading import read
from lumagrid._files.writing import write

__all__ = ["Picture", "read", "write"]
