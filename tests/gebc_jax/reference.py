"""The Dual-Stream Transformer in float64 NumPy: one caption, one full pass, no padding or cache."""

import numpy as np

from tests.support.reference_layers import attention, feed_forward, linear, norm, positions, softmax


def unit(x):
    return x / np.sqrt((x**2).mean(-1, keepdims=True))


def block(p, x, memory, heads, allowed):
    attend, forward = p["attend"], p["feed_forward"]
    x = norm(
        attend["residual"]["norm"], x + attention(attend["attention"], x, memory, heads, allowed)
    )
    return norm(forward["residual"]["norm"], x + feed_forward(forward, x))


def logits(p, config, frames, label, words):
    """frames: kind -> (features [tokens, F], times). Returns [local and global, words, U]."""

    def visual(kind):  # Eq. 1
        if kind not in frames:
            return []
        own, (features, times) = p[f"embed_frames_{kind}"], frames[kind]
        side = np.where(times < 0, -1, 1)[:, None] * own["side"]
        return [linear(own["Dense_0"], unit(features)) + positions(8 * times, config.width) + side]

    def text(name, ids):
        embedded = unit(p["embed_words"]["embedding"][np.array(ids)])
        return linear(p[name], embedded) + positions(range(len(ids)), config.width)

    shared = [text("project_label", label), text("project_caption", words)]
    streams = [  # Eq. 2
        norm(p["input_norm_0"], np.vstack([*visual("regions"), *shared])),
        norm(p["input_norm_1"], np.vstack([*visual("features"), *visual("motion"), *shared])),
    ]
    # The prefix is at time 0 and word n at n + 1. Nothing attends to a later time.
    order = [np.maximum(np.arange(len(x)) - len(x) + len(words) + 1, 0) for x in streams]
    for index in range(config.layers):
        layer = p[f"layers_{index}"]
        streams = [  # Eqs. 3 and 4
            block(layer[f"within_{s}"], x, x, config.heads, order[s][:, None] >= order[s])
            for s, x in enumerate(streams)
        ]
        streams = [  # Eqs. 5 and 6
            block(
                layer[f"across_{s}"],
                x,
                streams[1 - s],
                config.heads,
                order[s][:, None] >= order[1 - s],
            )
            for s, x in enumerate(streams)
        ]
    return np.array([linear(p[f"heads_{s}"], x[-len(words) :]) for s, x in enumerate(streams)])


def spans(features, times, statistics):
    """The pooled frames [S, 2F] and their times. A span's weights are Gaussian in time."""
    rows, centres = [], []
    for centre, reach in [(0, 40), (0, 1), (-1, 1), (1, 1), (-3, 4), (-1, 4), (1, 4), (3, 4)]:
        weights = [softmax(-4 * ((times - centre) / reach - s) ** 2) for s in (-0.5, 0, 0.5)]
        means, damping = weights @ features - statistics["mean"], statistics["damping"]
        first, whole, second = (means - means @ damping @ damping.T) / statistics["scale"]
        mean, change = (x / np.sqrt(x @ x + 0.05**2) for x in (whole, second - first))
        rows.append(np.concatenate([mean, 0.6 * change]))
        centres.append(weights[1] @ times)
    return np.array(rows), np.array(centres)


def pooled_logits(variables, config, frames, label, words, field):
    """The transformer on the spans of appearance and motion, plus the direct path's bias."""
    p, frames, bias = variables["params"], dict(frames), 0
    for kind in frames.keys() - {"regions"}:
        frames[kind] = spans(*frames[kind], variables["statistics"][f"pool_{kind}"]["whitening"])
        direct, (means, changes) = p[f"direct_{kind}"], np.hsplit(frames[kind][0], 2)
        of_means, of_changes = softmax(direct["shares"].reshape(3, 2, -1)[field])
        read = np.concatenate([of_means @ means, (field > 0) * of_changes @ changes])
        bias += linear(direct["words"], read)
    return logits(p, config, frames, label, words) + bias


def ridge_penalty(p):
    return sum(
        (p[f"direct_{kind}"]["words"]["kernel"] ** 2).sum()
        + 20 * (p[f"embed_frames_{kind}"]["Dense_0"]["kernel"] ** 2).sum()
        for kind in ("features", "motion")
    )


def loss(logits, targets, config):  # Eq. 7
    size, smoothing = logits.shape[-1], config.label_smoothing
    wanted = (1 - smoothing) * np.eye(size)[targets] + smoothing / size
    local, global_ = -(wanted * np.log(softmax(logits))).sum((1, 2))
    return config.local_weight * local + config.global_weight * global_
