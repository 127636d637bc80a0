"""Videos whose frames show their own numbers, in any container and codec."""

from fractions import Fraction

import av
import numpy as np

HEIGHT, WIDTH, CELL = 32, 64, 16
SOUND_CODECS = {"wmv": "wmav2", "mpg": "mp2", "webm": "libopus", "avi": "mp2"}
QUALITY = {
    "libx264": {"crf": "20", "preset": "veryfast", "x264-params": "b-adapt=0:scenecut=0"},
    "libx265": {"crf": "20", "preset": "ultrafast", "x265-params": "log-level=none"},
    "libvpx": {"deadline": "realtime", "crf": "10", "b": "1M"},
}


def dial(number):
    """Eight cells show the number in binary, in red. The first cell also has some green."""
    bits = (number >> np.arange(8) & 1).reshape(2, 4)
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    pixels[..., 0] = 255 * np.kron(bits, np.ones((CELL, CELL), int))
    pixels[:CELL, :CELL, 1] = 255
    return pixels


def number_on(picture):
    """Also checks that the picture is the right way up."""
    assert picture.shape == (HEIGHT, WIDTH, 3)
    cells = picture[CELL // 2 :: CELL, CELL // 2 :: CELL].reshape(8, 3) > 128
    assert cells[:, 1].tolist() == [True] + [False] * 7
    return int(cells[:, 0] @ 2 ** np.arange(8))


def write_clock(
    path,
    frames=100,
    *,
    fps=10,
    codec="libx264",
    first=0,
    start=0,
    sound=None,
    beeps=(),
    turns=0,
    mirrored=False,
    b_frames=2,
    format=None,
    timecode=None,
    layout="mono",
    **options,
):
    """Frame n shows the number `first` + n, from `start` + n frame times on the container's clock.

    `sound` is the frame times from and to which there is sound, which is silent but for
    the `beeps`. The picture is stored so that `turns` quarter turns to the left, and then a mirror,
    make it upright.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    fps, ending = Fraction(fps), path.suffix[1:]
    with av.open(str(path), "w", format=format, container_options=options) as container:
        video = container.add_stream(codec, fps, options=QUALITY.get(codec, {"qmax": "4"}))
        picture = video.codec_context
        picture.height, picture.width = (WIDTH, HEIGHT) if turns % 2 else (HEIGHT, WIDTH)
        picture.pix_fmt = {"gif": "rgb8", "mjpeg": "yuvj420p"}.get(codec, "yuv420p")
        picture.gop_size, picture.thread_count = 10, 1
        if codec in ("libx264", "mpeg4", "mpeg2video"):
            picture.max_b_frames = b_frames
        if turns or mirrored:
            video.set_display_rotation(90 * turns, hflip=mirrored)
        if timecode:
            container.metadata["timecode"] = timecode
        packets = []
        if sound:
            name = SOUND_CODECS.get(ending, "aac")
            audio = container.add_stream(name, 16_000, layout=layout)
            audio.codec_context.bit_rate = 24_000
            samples = np.zeros((1, int((sound[1] - sound[0]) / fps * 16_000)), np.int16)
            for beep in beeps:
                at = int((beep - sound[0]) / fps * 16_000)
                samples[0, at : at + 1600] = 20_000 * np.sin(np.arange(1600) / 2)
            frame = av.AudioFrame.from_ndarray(samples, layout="mono")
            frame.sample_rate, frame.time_base = 16_000, Fraction(1, 16_000)
            frame.pts = int(sound[0] / fps * 16_000)
            packets += audio.encode(frame) + audio.encode()
        for number in range(frames):
            pixels = dial(first + number)[:, :: -1 if mirrored else 1]
            frame = av.VideoFrame.from_ndarray(np.rot90(pixels, -turns).copy(), format="rgb24")
            frame.pts, frame.time_base = start + number, 1 / fps
            packets += video.encode(frame)
        packets += video.encode()
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def numbers_shown(path, step=1):
    from input_pipeline.video.decoding import frames_of_rows

    return [number_on(picture) for (picture,) in frames_of_rows(path, step, [0])]
