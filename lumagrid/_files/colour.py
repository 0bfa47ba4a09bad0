"""Colour spaces, as ICC profiles and colour tags describe them."""

import re
import struct

import numpy as np

from lumagrid._files.picture import ColourTags
from lumagrid._loading import load

# Chromaticities: x and y of red, green, blue and white.
_D65 = (0.3127, 0.3290)
SRGB = (0.64, 0.33, 0.30, 0.60, 0.15, 0.06, *_D65)
XYZ = (1, 0, 0, 1, 0, 0, 1 / 3, 1 / 3)
DISPLAY_P3 = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060, *_D65)
REC_2020 = (0.708, 0.292, 0.170, 0.797, 0.131, 0.046, *_D65)

# The numbers of ITU-T H.273. Viewers show the curves of television as they do that of sRGB.
_PRIMARIES = {1: SRGB, 2: SRGB, 9: REC_2020, 12: DISPLAY_P3}
_SRGB_CURVES = (1, 2, 6, 13, 14, 15)
_GAMMAS = {4: 1 / 2.2, 5: 1 / 2.8, 8: 1.0}
PQ, HLG = 16, 18

_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
_ICC_HEADER_BYTES = 128
_CURVE_POINTS = 1024
_CLOSE = 2e-3  # Programs round the same standard's numbers in different ways.


def profile_fits(profile: bytes, colours: int) -> bool:
    """Whether a profile is one for grey or for RGB, as the pixels are."""
    return profile[16:20] == {1: b"GRAY", 3: b"RGB "}.get(colours)


def _profile_entry(profile: bytes, name: bytes) -> bytes:
    entry = re.search(name + rb"(....)", profile[_ICC_HEADER_BYTES:], re.DOTALL)
    return profile[int.from_bytes(entry[1]) :] if entry else b""


def profile_is_linear(profile: bytes) -> bool:
    """Whether the green or grey tone curve of an ICC profile is the identity."""
    return _profile_entry(profile, rb"[gk]TRC").startswith(
        (
            struct.pack(">4s4xI", b"curv", 0),  # No points.
            struct.pack(">4s4xIH", b"curv", 1, 1 << 8),  # A gamma of 1, in fixed point.
            struct.pack(">4s8xI", b"para", 1 << 16),  # The same, as a formula.
        )
    )


def profile_primaries(profile: bytes) -> tuple[float, ...] | None:
    """The chromaticities of a profile that gives them, under the white of ICC's standard."""
    entries = [_profile_entry(profile, name)[8:20] for name in (b"rXYZ", b"gXYZ", b"bXYZ")]
    if sum(map(len, entries)) < 3 * 12:
        return None
    corners = np.frombuffer(b"".join(entries), ">i4").reshape(3, 3).astype(float)
    points = np.vstack([corners, corners.sum(axis=0)])
    return tuple((points[:, :2] / points.sum(axis=1, keepdims=True)).ravel().tolist())


def same(chromaticities: tuple[float, ...], others: tuple[float, ...]) -> bool:
    return np.allclose(chromaticities, others, rtol=0, atol=_CLOSE)


def primaries_of(tags: ColourTags) -> tuple[float, ...] | None:
    """The chromaticities that the tags name, or None if we do not know them."""
    if tags.cicp:
        return _PRIMARIES.get(tags.cicp[0])
    return (tags.srgb_intent is None and tags.chromaticities) or SRGB


def gamma_of(tags: ColourTags) -> float | None:
    """The exponent of the tags' curve, if that is a power and does not stand for sRGB."""
    if tags.cicp:
        return _GAMMAS.get(tags.cicp[1])
    if tags.srgb_intent is not None or not tags.gamma or abs(tags.gamma - 1 / 2.2) < _CLOSE:
        return None
    return tags.gamma


def _has_srgb_curve(tags: ColourTags) -> bool:
    return tags.cicp[1] in _SRGB_CURVES if tags.cicp else gamma_of(tags) is None


def is_hdr_television(tags: ColourTags) -> bool:
    return tags.cicp is not None and tags.cicp[1] in (PQ, HLG)


def is_srgb(tags: ColourTags) -> bool:
    """Whether the tags say only what viewers assume of a file that has none."""
    primaries = primaries_of(tags)
    return primaries is not None and same(primaries, SRGB) and _has_srgb_curve(tags)


def describe(tags: ColourTags) -> str:
    if tags.cicp:
        curve = {PQ: "PQ", HLG: "HLG"}.get(tags.cicp[1], tags.cicp[1])
        return f"CICP primaries {tags.cicp[0]} and curve {curve}"
    return f"gamma {1 / tags.gamma:.2g}" if tags.gamma else "chromaticities"


def profile_for(tags: ColourTags, colours: int) -> bytes | None:
    """An ICC profile that says what the tags say, if one can."""
    primaries, gamma = primaries_of(tags), gamma_of(tags)
    if primaries is None or not (gamma or _has_srgb_curve(tags)):
        return None
    curve: dict[str, object] = {"gamma": 1 / gamma} if gamma else {}
    if not gamma:
        curve["transferfunction"] = from_srgb(np.linspace(0, 1, _CURVE_POINTS, dtype=np.float32))
    *corners, white = [(x, y, 1.0) for x, y in np.reshape(primaries, (4, 2)).tolist()]
    codecs = load("imagecodecs")
    try:
        if colours == 1:
            return codecs.cms_profile("gray", whitepoint=white, **curve)
        return codecs.cms_profile("rgb", whitepoint=white, primaries=sum(corners, ()), **curve)
    except codecs.CmsError:  # The primaries span no colour space.
        return None


def to_srgb(light: np.ndarray) -> np.ndarray:
    curved = 1.055 * np.maximum(light, 0) ** (1 / 2.4) - 0.055
    return np.where(light <= 0.0031308, 12.92 * light, curved)


def from_srgb(values: np.ndarray) -> np.ndarray:
    curved = ((np.maximum(values, 0) + 0.055) / 1.055) ** 2.4
    return np.where(values <= 0.04045, values / 12.92, curved)


def with_srgb_primaries(light: np.ndarray, chromaticities: tuple[float, ...]) -> np.ndarray:
    """Linear RGB of other primaries as that of sRGB, with white adapted by Bradford's method."""
    source, target = _to_xyz(chromaticities), _to_xyz(SRGB)
    if not same(chromaticities, XYZ):  # XYZ is absolute, whatever its nominal white.
        gains = (_BRADFORD @ target.sum(axis=1)) / (_BRADFORD @ source.sum(axis=1))
        source = np.linalg.solve(_BRADFORD, gains[:, None] * _BRADFORD) @ source
    matrix = np.linalg.solve(target, source).astype(np.float32)
    return light if np.allclose(matrix, np.eye(3), rtol=0, atol=_CLOSE) else light @ matrix.T


def _to_xyz(chromaticities: tuple[float, ...]) -> np.ndarray:
    x, y = np.reshape(chromaticities, (4, 2)).T
    xyz = np.array([x, y, 1 - x - y])
    corners, white = xyz[:, :3], xyz[:, 3]
    if not (abs(np.linalg.det(corners)) > 1e-6 and white[1] > 0):
        raise ValueError(f"its chromaticities {chromaticities} span no colour space: mend them")
    return corners * np.linalg.solve(corners, white / white[1])
