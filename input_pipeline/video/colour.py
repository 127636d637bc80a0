"""From a decoded frame to 8-bit RGB in standard dynamic range.

FFmpeg's scaler does the ordinary cases. It refuses a few colour matrices, and PyAV's builds lack
`zscale`, the filter by which FFmpeg converts HDR, so those follow ITU-R BT.2100 here.
"""

import functools
from typing import Any

import numpy as np

# Codes of ITU-T H.273, with which frames are tagged.
_UNSPECIFIED, _YCGCO, _CONSTANT_LUMINANCE, _ICTCP = 2, 8, 10, 14
_SCALER_MATRICES = (0, 1, _UNSPECIFIED, 4, 5, 6, 7, 9)
_PQ, _HLG = 16, 18
_BT709_PRIMARIES, _FULL_RANGE = 1, 2

_WHITE_NITS, _PEAK_NITS = 203, 1000  # HDR's reference white (BT.2408), and its usual peak
_PEAK = _PEAK_NITS / _WHITE_NITS
_KNEE = 0.75  # light up to this share of white is kept as it is; the rest is compressed
_GAMMA = 2.4
_TOP = 2**16 - 1

_BT2020_LUMA = (0.2627, 0.6780, 0.0593)
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
_YCGCO_TO_RGB = np.array([[1, -1, 1], [1, 1, 0], [1, -1, -1]])
_BT2020_TO_LMS = np.array([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]]) / 4096
_LMS_TO_ICTCP = {
    _PQ: np.array([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]]) / 4096,
    _HLG: np.array([[2048, 2048, 0], [3625, -7465, 3840], [9500, -9212, -288]]) / 4096,
}


def to_rgb(frame: Any, scaler: Any, width: int, height: int) -> np.ndarray:
    """uint8 [height, width, 3]. `scaler` is a VideoReformatter, which is slow to set up anew."""
    matrix, transfer = frame.colorspace, frame.color_trc
    if matrix not in _SCALER_MATRICES:
        frame.colorspace = _UNSPECIFIED
    is_hdr = transfer in (_PQ, _HLG)
    if matrix in (_YCGCO, _CONSTANT_LUMINANCE, _ICTCP) and not frame.format.is_rgb:
        signal = _undo_matrix(_luma_and_chroma(frame, scaler, width, height), matrix, transfer)
        codes = np.rint(signal.clip(0, 1) * _TOP).astype(np.uint16)
    elif is_hdr:
        codes = scaler.reformat(frame, width, height, "rgb48le").to_ndarray()
    else:
        return scaler.reformat(frame, width, height, "rgb24").to_ndarray()

    if matrix == _ICTCP:
        gamut = _BT2020_TO_BT709 @ np.linalg.inv(_BT2020_TO_LMS)
    elif is_hdr:
        gamut = np.eye(3) if frame.color_primaries == _BT709_PRIMARIES else _BT2020_TO_BT709
    else:
        return (codes >> 8).astype(np.uint8)
    light = _light_table(transfer)[codes] @ (gamut.T * _TOP / _PEAK).astype(np.float32)
    return _display_table()[light.clip(0, _TOP, out=light).astype(np.uint16)]


def _luma_and_chroma(frame: Any, scaler: Any, width: int, height: int) -> np.ndarray:
    """[height, width, 3]: luma from 0 to 1, and the two chroma channels from -0.5 to 0.5."""
    full = scaler.reformat(frame, width, height, "yuv444p16le")
    planes = [np.frombuffer(plane, "<u2").reshape(height, -1) for plane in full.planes]
    codes = np.stack([plane[:, :width] for plane in planes], -1) / np.float32(256)
    is_full = full.color_range == _FULL_RANGE
    zeros = np.array([0 if is_full else 16, 128, 128], np.float32)
    return (codes - zeros) / np.array([255] if is_full else [219, 224, 224], np.float32)


def _undo_matrix(pixels: np.ndarray, matrix: int, transfer: int) -> np.ndarray:
    """Non-linear RGB or, from ICtCp, non-linear LMS."""
    if matrix == _YCGCO:
        return pixels @ _YCGCO_TO_RGB.T.astype(np.float32)
    if matrix == _ICTCP:
        to_lms = np.linalg.inv(_LMS_TO_ICTCP.get(transfer, _LMS_TO_ICTCP[_PQ]))
        return pixels @ to_lms.T.astype(np.float32)
    luma, cb, cr = np.moveaxis(pixels, -1, 0)  # BT.2020, table 4
    red = luma + cr * np.where(cr > 0, 0.9936, 1.7184)
    blue = luma + cb * np.where(cb > 0, 1.5816, 1.9404)
    y, r, b = (
        np.where(v < 0.081, v / 4.5, ((v.clip(0) + 0.099) / 1.099) ** (1 / 0.45))
        for v in (luma, red, blue)
    )
    g = ((y - _BT2020_LUMA[0] * r - _BT2020_LUMA[2] * b) / _BT2020_LUMA[1]).clip(0)
    return np.stack([red, np.where(g < 0.018, 4.5 * g, 1.099 * g**0.45 - 0.099), blue], -1)


@functools.cache
def _light_table(transfer: int) -> np.ndarray:
    """From a 16-bit signal to the light on the display, where white is 1."""
    signal = np.linspace(0, 1, _TOP + 1)
    if transfer == _PQ:
        root = signal ** (1 / 78.84375)
        ratio = (root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)
        nits = 10_000 * ratio ** (1 / 0.1593017578125)
    elif transfer == _HLG:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = _PEAK_NITS * np.where(signal <= 0.5, signal**2 / 3, upper) ** 1.2
    else:
        nits = _WHITE_NITS * signal**_GAMMA
    return (nits / _WHITE_NITS).astype(np.float32)


@functools.cache
def _display_table() -> np.ndarray:
    """From light, in 16 bits up to the peak, to 8-bit SDR. Highlights roll off above the knee."""
    light = np.linspace(0, _PEAK, _TOP + 1)
    excess = (light - _KNEE).clip(0)
    bend = 1 / (1 - _KNEE) - 1 / (_PEAK - _KNEE)  # so that the peak lands on white
    mapped = np.minimum(light, _KNEE) + excess / (1 + bend * excess)
    return np.rint(255 * mapped ** (1 / _GAMMA)).astype(np.uint8)
