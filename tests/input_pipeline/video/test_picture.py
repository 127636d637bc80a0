"""Orientation and colour. Each test encodes its colours by the standard's forward equations."""

import itertools

import av
import numpy as np
import pytest

from input_pipeline.video.decoding import frames_of_rows
from tests.support.clock_videos import numbers_shown, write_clock

COLOURS = np.array([[189, 69, 228], [40, 160, 90], [128, 128, 128], [0, 0, 0]])
BT709_TO_BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
LUMA = np.array([0.2627, 0.6780, 0.0593])


@pytest.mark.parametrize(("turns", "mirrored"), [*itertools.product(range(4), [False, True])])
def test_every_orientation_is_shown_upright(tmp_path, turns, mirrored):
    path = write_clock(tmp_path / "a.mp4", 1, first=0b00101110, turns=turns, mirrored=mirrored)
    assert numbers_shown(path) == [0b00101110]


def shown(path, pixels, matrix, transfer=1, primaries=1):
    """Writes a 10-bit frame for each (luma, chroma, chroma), and returns the decoded colours."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", 1, width=16, height=16, pix_fmt="yuv420p10le")
        codec = stream.codec_context
        codec.colorspace, codec.color_trc, codec.color_primaries = matrix, transfer, primaries
        for codes in np.rint(4 * (pixels * [219, 224, 224] + [16, 128, 128])):
            frame = av.VideoFrame(16, 16, "yuv420p10le")
            for plane, code in zip(frame.planes, codes, strict=True):
                plane.update(np.full(plane.buffer_size // 2, code, "<u2"))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return np.array([picture[8, 8] for (picture,) in frames_of_rows(path, 1, [0])], int)


def nits(colours):
    return 203 * (colours / 255) ** 2.4 @ np.transpose(BT709_TO_BT2020)


def pq(light):
    power = (light / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg(light):
    scene = (light / 1000) ** (1 / 1.2)
    upper = 0.17883277 * np.log(12 * scene.clip(1 / 12) - 0.28466892) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


def ycbcr(rgb):
    luma = rgb @ LUMA
    return np.stack([luma, (rgb[:, 2] - luma) / 1.8814, (rgb[:, 0] - luma) / 1.4746], 1)


@pytest.mark.parametrize(("transfer", "encode"), [(16, pq), (18, hlg)])
def test_hdr_looks_like_its_sdr_original_and_keeps_its_highlights(tmp_path, transfer, encode):
    light = np.concatenate([nits(COLOURS), np.outer([203, 400, 1000], [1, 1, 1])])
    colours = shown(tmp_path / "a.mkv", ycbcr(encode(light)), 9, transfer, 9)
    np.testing.assert_allclose(colours[:4], COLOURS, atol=4)
    assert 235 < colours[4, 1] < colours[5, 1] < colours[6, 1] >= 254


def test_ictcp_is_read(tmp_path):
    lms = nits(COLOURS) @ np.transpose([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]])
    matrix = np.transpose([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]]) / 4096
    colours = shown(tmp_path / "a.mkv", pq(lms / 4096) @ matrix, 14, 16, 9)
    np.testing.assert_allclose(colours, COLOURS, atol=4)


def test_ycgco_is_read(tmp_path):
    pixels = COLOURS / 255 @ np.transpose([[1, 2, 1], [-1, 2, -1], [2, 0, -2]]) / 4
    np.testing.assert_allclose(shown(tmp_path / "a.mkv", pixels, 8), COLOURS, atol=1)


def test_constant_luminance_is_read(tmp_path):
    rgb = COLOURS / 255
    light = np.where(rgb < 0.081, rgb / 4.5, ((rgb + 0.099) / 1.099) ** (1 / 0.45)) @ LUMA
    luma = np.where(light < 0.018, 4.5 * light, 1.099 * light**0.45 - 0.099)
    blue, red = rgb[:, 2] - luma, rgb[:, 0] - luma
    chroma = blue / np.where(blue > 0, 1.5816, 1.9404), red / np.where(red > 0, 0.9936, 1.7184)
    colours = shown(tmp_path / "a.mkv", np.stack([luma, *chroma], 1), 10)
    np.testing.assert_allclose(colours, COLOURS, atol=2)


def test_an_unknown_matrix_is_read_like_an_untagged_one(tmp_path):
    pixels = ycbcr(COLOURS / 255)
    untagged = shown(tmp_path / "a.mkv", pixels, 2)
    np.testing.assert_array_equal(shown(tmp_path / "b.mkv", pixels, 11), untagged)
