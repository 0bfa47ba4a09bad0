"""Image files. OpenImageIO is imported only when one is first read or written."""

from lumagrid._files.picture import Picture
from lumagrid._files.reading import read
from lumagrid._files.writing import write

__all__ = ["Picture", "read", "write"]
