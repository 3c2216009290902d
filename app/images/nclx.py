"""Builds the ICC profile equivalent to a HEIC file's `nclx` code points (ITU-T H.273)."""

import struct
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

type _Array = NDArray[np.float64]

_D65, _ILLUMINANT_C = (0.3127, 0.3290), (0.310, 0.316)
_BT709 = (0.640, 0.330), (0.300, 0.600), (0.150, 0.060), _D65
_BT601 = (0.630, 0.340), (0.310, 0.595), (0.155, 0.070), _D65
_P3_PRIMARIES = (0.680, 0.320), (0.265, 0.690), (0.150, 0.060)
# The xy chromaticities of red, green, blue and white. Any other code point is read as BT.709.
_CHROMATICITIES = {
    4: ((0.67, 0.33), (0.21, 0.71), (0.14, 0.08), _ILLUMINANT_C),
    5: ((0.64, 0.33), (0.29, 0.60), (0.15, 0.06), _D65),
    6: _BT601,
    7: _BT601,
    8: ((0.681, 0.319), (0.243, 0.692), (0.145, 0.049), _ILLUMINANT_C),
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046), _D65),
    11: (*_P3_PRIMARIES, (0.314, 0.351)),
    12: (*_P3_PRIMARIES, _D65),
    22: ((0.630, 0.340), (0.295, 0.605), (0.155, 0.077), _D65),
}
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
_PQ, _HLG = 16, 18
# HDR reference white (ITU-R BT.2408), which maps to sRGB white.
_REFERENCE_WHITE_NITS = 203
_D50_XYZ = np.array([0.9642, 1.0, 0.8249])
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
_HEADER_SIZE = 128


def _linearize_signal(signal: _Array, transfer: int) -> _Array:
    """Map `signal` in [0, 1] to linear light. Video transfer functions are read as sRGB's."""
    if transfer in _GAMMAS:
        return signal ** _GAMMAS[transfer]
    if transfer == _PQ:
        power = signal ** (32 / 2523)
        ratio = np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)
        return 10_000 * ratio ** (8192 / 1305) / _REFERENCE_WHITE_NITS
    if transfer == _HLG:
        upper_branch = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene_light = np.where(signal <= 0.5, signal**2 / 3, upper_branch)
        return 1000 * scene_light**1.2 / _REFERENCE_WHITE_NITS
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _compute_colorants(primaries: int) -> _Array:
    """Return the XYZ of red, green and blue as rows, adapted to D50."""
    xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in _CHROMATICITIES.get(primaries, _BT709)])
    primary_matrix, white = xyz[:3].T, xyz[3]
    rgb_to_xyz = primary_matrix * np.linalg.solve(primary_matrix, white)
    cone_gains = np.diag((_BRADFORD @ _D50_XYZ) / (_BRADFORD @ white))
    return np.asarray(np.linalg.inv(_BRADFORD) @ cone_gains @ _BRADFORD @ rgb_to_xyz).T


def _pack_fixed_point(values: _Array) -> bytes:
    return bytes(np.round(values * 65536).astype(">i4").tobytes())


@lru_cache(maxsize=8)
def build_icc_profile(primaries: int, transfer: int) -> bytes:
    """Return a matrix/TRC display profile. HDR highlights above reference white are clipped."""
    light = _linearize_signal(np.linspace(0, 1, 256), transfer).clip(0, 1)
    curve = struct.pack(">4s4xI", b"curv", 256) + np.round(light * 65535).astype(">u2").tobytes()
    colorants = zip((b"rXYZ", b"gXYZ", b"bXYZ"), _compute_colorants(primaries), strict=True)
    points = dict(colorants) | {b"wtpt": _D50_XYZ}
    tags = {name: b"XYZ \0\0\0\0" + _pack_fixed_point(xyz) for name, xyz in points.items()}
    tags |= dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve)
    table, offset = struct.pack(">I", len(tags)), _HEADER_SIZE + 4 + 12 * len(tags)
    for name, content in tags.items():
        table += struct.pack(">4sII", name, offset, len(content))
        offset += len(content)
    header = struct.pack(">I4xI12s12x4s28x", offset, 0x02400000, b"mntrRGB XYZ ", b"acsp")
    header = (header + _pack_fixed_point(_D50_XYZ)).ljust(_HEADER_SIZE, b"\0")
    return header + table + b"".join(tags.values())
