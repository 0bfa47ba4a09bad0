"""TIFF, through tifffile and the codecs of imagecodecs."""

from lumagrid._files.codecs.tiff.decoding import decode
from lumagrid._files.codecs.tiff.encoding import encode

__all__ = ["decode", "encode"]
