"""HLGT in float64 NumPy, from the paper's equations: one video, one sentence, no padding."""

import math

import numpy as np

from tests.support.reference_layers import (
    attention,
    feed_forward,
    gelu,
    linear,
    norm,
    positions,
    sigmoid,
    softmax,
)


def attend(p, x, memory, heads):
    scale = p["residual"]["norm"]
    return x + attention(p["attention"], norm(scale, x), norm(scale, memory), heads)


def ffn(p, x):
    return x + feed_forward(p, norm(p["residual"]["norm"], x))


def trm(p, x, memory, heads):  # Eqs. 1 and 2
    return ffn(p["feed_forward"], attend(p["attend"], x, memory, heads))


def temporal(p, x, heads):  # Eq. 3
    for layer in range(len(p) - 1):
        x = trm(p[f"blocks_{layer}"], x, x, heads)
    return norm(p["norm"], x)


def fusion(p, z):  # Eqs. 4 and 5
    return (softmax(linear(p["Dense_1"], gelu(linear(p["Dense_0"], z))), axis=0) * z).sum(0)


def convolve(p, inputs):
    return np.einsum("ke,ked->d", inputs, p["kernel"]) + p["bias"]


def phrases(p, words):
    padded = np.vstack([words, np.zeros((2, words.shape[1]))])
    return np.array(
        [
            np.max(
                [
                    np.tanh(convolve(p[name], padded[n : n + s]))
                    for s, name in enumerate(("unigram", "bigram", "trigram"), 1)
                ],
                0,
            )
            for n in range(len(words))
        ]
    )


def encoder(p, x, config, window, stride):
    """Returns the tokens, the parts, the pooled vectors and the decoder's memory."""
    heads, width = config.heads, config.width
    tokens, pooled, parts, extra = [], [], x, []
    if config.local_level:
        starts = [0]
        while starts[-1] + window < len(x):
            starts.append(starts[-1] + stride)
        clips = [temporal(p["temporal"], x[start : start + window], heads) for start in starts]
        parts = np.array([fusion(p["fusion"], clip) for clip in clips])
        tokens.append(
            [
                np.mean(
                    [c[t - s] for c, s in zip(clips, starts, strict=True) if s <= t < s + window], 0
                )
                for t in range(len(x))
            ]
        )
        context = temporal(p["local"], parts + positions(range(len(parts)), width), heads)
        pooled.append(context.mean(0))  # Eqs. 6 to 9
        extra = [context]
    if config.global_level:
        tokens.append(temporal(p["temporal" if config.share_temporal else "unshared"], x, heads))
        whole = fusion(p["fusion" if config.share_fusion else "unshared_fusion"], tokens[-1])[None]
        if not config.local_level:
            parts = context = tokens[-1]
        for layer in range(config.global_local_layers):
            whole = trm(p[f"global_{layer}"], whole, context, heads)  # Eqs. 10 and 11
        pooled.append(whole[0])
    tokens, pooled = np.mean(tokens or [x], 0), np.array(pooled or [x.mean(0)])  # Eqs. 12 and 13
    if config.skip and (config.local_level or config.global_level):
        tokens, pooled = x / 2 + p["depth"] * tokens, x.mean(0) / 2 + p["depth"] * pooled
    everything = np.vstack([pooled, tokens + positions(range(len(x)), width), *extra])
    return tokens, parts, pooled, everything if config.memory == "tokens" else pooled


def decoder(p, queries, video, sentence, heads, allowed):  # Eqs. 14 to 18
    queries = attend(p["enhance"], queries, queries, heads)
    normed = norm(p["residual"]["norm"], queries)
    visual = attention(p["to_video"], normed, video, heads, allowed)
    textual = attention(p["to_sentence"], normed, sentence, heads)
    return ffn(p["feed_forward"], queries + p["mixture"][0] * visual + p["mixture"][1] * textual)


def cycle(phrases, clips, form):
    def nearness(point, others):
        return softmax(-((point - others) ** 2).sum(1) / math.sqrt(len(point)))

    losses = []
    for j, phrase in enumerate(phrases):
        back = nearness(nearness(phrase, clips) @ clips, phrases)  # Eq. 19
        p = back @ np.arange(len(phrases))  # Eq. 20
        cosine = back[j] / np.linalg.norm(back)
        forms = {"exp_cos": math.exp(-cosine), "cos": -cosine, "l1": abs(p - j), "l2": (p - j) ** 2}
        losses.append(forms[form])  # Eq. 21
    return np.mean(losses)


def giou(a, b):
    intersection = max(0, min(a[1], b[1]) - max(a[0], b[0]))
    union = a[1] - a[0] + b[1] - b[0] - intersection
    hull = max(a[1], b[1]) - min(a[0], b[0])
    return intersection / union - (hull - union) / hull


def boundary(span, truth, config):
    iou = config.iou_weight * (1 - giou(span, truth)) if config.boundary else 0
    return config.l1_weight * np.abs(np.subtract(span, truth)).sum() + iou


def binary_cross_entropy(logits, targets):
    return -np.mean(targets * np.log(sigmoid(logits)) + (1 - targets) * np.log(sigmoid(-logits)))


def boundary_network(p, queries):
    return linear(p["out"], gelu(linear(p["hidden"], norm(p["norm"], queries))))


def slot_losses(p, queries, truth, config):  # Eq. 22
    out = boundary_network(p, queries)
    lengths = sigmoid(out[:, 0])
    starts = sigmoid(out[:, 1]) * (1 - lengths)
    costs = np.array(
        [boundary((s, s + n), truth, config) for s, n in zip(starts, lengths, strict=True)]
    )
    best = np.argmin(costs - sigmoid(out[:, 2]))
    confidence = binary_cross_entropy(out[:, 2], np.eye(len(out))[best])
    return {"boundary": costs[best], "confidence": confidence}


def anchor_spans(config):
    spans = []
    for index in range(config.anchor_lengths):
        length = config.shortest_anchor ** (1 - index / (config.anchor_lengths - 1))
        steps = math.ceil(round((1 - length) / max(length / 4, config.shortest_anchor / 2), 6))
        starts = [(1 - length) * step / max(steps, 1) for step in range(steps + 1)]
        spans += [(start, start + length) for start in starts]
    return spans


def anchored_queries(p, rows, clips, entries, config):
    """The queries, and for each head the entries of the memory that they may attend to."""
    shortest, spans = math.log(config.shortest_anchor), anchor_spans(config)
    described = [
        [
            *bumps(a, 0, 1, 8),
            *bumps(b, 0, 1, 8),
            *bumps(math.log(b - a), shortest, 0, 5),
            a == 0,
            b > 0.999,
        ]
        for a, b in spans
    ]
    covered = [(0, rows)] * (config.local_level + config.global_level or 1)
    covered += [(t, t + 1) for t in range(rows)]
    covered += [
        (n * config.clip_stride, n * config.clip_stride + config.clip_length) for n in range(clips)
    ]

    def sees(head, a, b):
        quarter = (b - a) / 4
        low, high = [(a, b), (a, b), (a - quarter, a + quarter), (b - quarter, b + quarter)][
            head % 4
        ]
        return [
            min(last, high * rows) - max(first, low * rows) > 1e-3
            for first, last in covered[:entries]
        ]

    allowed = [[sees(head, a, b) for a, b in spans] for head in range(config.heads)]
    return 0.3 * linear(p, np.array(described)), np.array(allowed)


def anchored_losses(p, queries, truth, model, config):
    out, anchors = boundary_network(p, queries), np.array(anchor_spans(model))
    spans = anchors + np.tanh(out[:, :2] / 2) / 2 * (anchors[:, 1:] - anchors[:, :1])
    target = softmax(np.array([config.sharpness * giou(anchor, truth) for anchor in anchors]))
    return {
        "boundary": target @ [boundary(span, truth, config) for span in spans],
        "confidence": -target @ np.log(softmax(out[:, 2])),
    }


def bumps(x, low, high, count):
    centres = np.linspace(low, high, count)
    return np.exp(-0.5 * ((np.clip(x, low, high) - centres) / (centres[1] - centres[0])) ** 2)


def dense_losses(p, rows, sentence, seconds, truth, config, frozen):
    """For up to 16 rows, where every span is a candidate. `frozen` gives the prior's weights
    wherever no gradient reaches them."""
    n = len(rows)
    padded = np.pad(rows, ((1, 1), (0, 0)))
    around = np.array([convolve(p["neighbours"], padded[t : t + 3]) for t in range(n)])
    rows = rows + linear(p["out"], gelu(around))
    scores, extras = linear(p["scores"], rows), linear(p["extras"], rows)
    spans = [(a, b) for a in range(n) for b in range(a + 1, n + 1)]
    basis = np.array(
        [
            [
                a == 0,
                *bumps(a / n, 0, 1, 8),
                b == n,
                *bumps(b / n, 0, 1, 8),
                *bumps(math.log2((b - a) / n * seconds), -1, 9, 20),
            ]
            for a, b in spans
        ]
    )
    prior = basis @ linear(p["prior"]["Dense_0"], sentence)
    evidence = np.array([scores[a, 0] + scores[b - 1, 1] + scores[a:b, 2].mean() for a, b in spans])
    target = softmax(np.array([config.sharpness * giou((a / n, b / n), truth) for a, b in spans]))
    shift = np.tanh(extras[:, :2]) / 2
    refined = [((a + shift[a, 0]) / n, (b + shift[b - 1, 1]) / n) for a, b in spans]
    inside = np.array([max(0, min(t + 1, truth[1] * n) - max(t, truth[0] * n)) for t in range(n)])
    return {
        "prior": -target @ np.log(softmax(prior)),
        "span": -target @ np.log(softmax(frozen.setdefault("prior", prior) + evidence)),
        "relevance": binary_cross_entropy(extras[:, 2], inside),
        "boundary": target @ [boundary(span, truth, config) for span in refined],
    }


def embed_features(p, x, config):
    if not config.centre:
        return linear(p["Dense_0"], x / np.sqrt((x**2).mean(1, keepdims=True)))
    x = x - x.mean(0)
    x = x / np.sqrt((x**2).mean() + 1e-12)
    change = np.sqrt((np.diff(x, axis=0) ** 2).mean(1))
    change = [0, *(change - change.sum() / max(len(change), 1)), 0]
    padded = np.pad(x, ((4, 4), (0, 0)))
    likeness = np.array([padded[t : t + 9] @ x[t] / x.shape[1] for t in range(len(x))])
    motion = 3 * np.column_stack([change[:-1], change[1:], likeness - likeness.mean(0)])
    return linear(p["Dense_0"], motion) + linear(p["Dense_1"], x)


def presence(weights, summary, features, config):
    """The logit of a sentence happening in a video."""
    p, model = weights["params"], config.model
    x = embed_features(p["embed_features"], features, model)
    rows = [
        encoder(p["video_encoder"], rows, model, model.clip_length, model.clip_stride)[0]
        for rows in np.split(x, range(model.chapter, len(x), model.chapter))
    ]
    scene = features.mean(0) - weights["statistics"]["head"]["embed_scene"]["mean"]
    scene = linear(p["head"]["embed_scene"]["Dense_0"], scene / np.sqrt((scene**2).mean()))
    query = linear(p["head"]["presence"]["Dense_0"], summary) / math.sqrt(model.width)
    return math.log(np.exp((np.vstack(rows) + scene) @ query).sum() / 30)


def losses(weights, features, others, seconds, words, truth, config, frozen):
    """Every term of the loss for one sentence, and Eq. 23."""
    p, model, loss = weights["params"], config.model, config.loss
    x = embed_features(p["embed_features"], features, model)
    chapters = [
        encoder(p.get("video_encoder"), rows, model, model.clip_length, model.clip_stride)
        for rows in np.split(x, range(model.chapter, len(x), model.chapter))
    ]
    clips = np.vstack([chapter[1] for chapter in chapters])
    if words.ndim == 1:
        words = p["embed_words"]["Embed_0"]["embedding"][words]
    words = words / np.sqrt((words**2).mean(1, keepdims=True))
    _, parts, pooled, sentence = encoder(
        p.get("sentence_encoder"),
        phrases(p["phrases"], words),
        model,
        model.phrase_length,
        model.phrase_stride,
    )
    decoded = []
    for tokens, _, _, video in chapters:
        allowed = True
        if model.queries == "anchored":
            embed = p["head"]["embed_anchors"]
            queries, allowed = anchored_queries(embed, len(tokens), len(clips), len(video), model)
        elif model.queries == "dense":
            queries = tokens * linear(p["head"]["gate"], pooled.ravel())
        else:
            queries = p["head"]["segment_queries"] if model.queries == "learned" else clips
        for layer in range(model.decoder_layers):
            queries = decoder(p[f"decoder_{layer}"], queries, video, sentence, model.heads, allowed)
        decoded.append(queries)
    queries = np.vstack(decoded)
    if model.queries == "dense":
        terms = dense_losses(
            p["head"]["scorer"], queries, words.mean(0), seconds, truth, loss, frozen
        )
        total = terms["prior"] + terms["span"] + loss.relevance_weight * terms["relevance"]
        logits = np.array(
            [presence(weights, pooled.ravel(), v, config) for v in [features, *others]]
        )
        right, wrong = binary_cross_entropy(logits[0], 1), binary_cross_entropy(logits[1:], 0)
        terms["presence"] = (right + wrong) / 2
        total += loss.presence_weight * terms["presence"]
    elif model.queries == "anchored":
        terms = anchored_losses(p["head"]["boundaries"], queries, truth, model, loss)
        total = terms["confidence"]
    else:
        terms = slot_losses(p["head"]["boundaries"], queries, truth, loss)
        total = loss.boundary_weight * terms["confidence"]
    if loss.cycle != "none":
        terms["cycle"] = cycle(parts, clips, loss.cycle)
        total += loss.cycle_weight * terms["cycle"]
    return terms | {"loss": total + loss.boundary_weight * terms["boundary"]}
