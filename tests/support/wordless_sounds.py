"""Generated sound in which nothing is said, at 16 kHz."""

import numpy as np

RATE = 16_000


def wordless_sounds(seconds, seed=0):
    rng, time = np.random.default_rng(seed), np.arange(seconds * RATE) / RATE
    noise = rng.normal(0, 0.1, len(time))

    def notes(length, lowest):
        pitches = lowest * 2 ** (rng.choice([0, 2, 4, 7, 9, 12], int(seconds / length) + 1) / 12)
        phase = 2 * np.pi * pitches[(time / length).astype(int)] * (time % length)
        return sum(np.sin(n * phase) / n for n in range(1, 6)) * np.exp(-4 * (time % length))

    sounds = {
        "silence": 0 * time,
        "tone": 0.3 * np.sin(2 * np.pi * 440 * time),
        "beeps": 0.3 * np.sin(2 * np.pi * 1000 * time) * (time % 1 < 0.3),
        "siren": 0.3 * np.sin(2 * np.pi * 700 * time + 400 * np.sin(4 * time)),
        "noise": noise,
        "bursts": noise * np.repeat(rng.random(4 * seconds) ** 4, RATE // 4),
        "music": 0.1 * (notes(0.25, 440) + notes(1, 110)) + noise * np.exp(-40 * (time % 0.5)),
    }
    return {name: sound.astype(np.float32) for name, sound in sounds.items()}
