"""The captioner's automatic settings, chosen from the training captions."""

import math
from collections.abc import Sequence

from gebc_jax.config import Config
from gebc_jax.training.preprocessing import caption_words
from input_pipeline.annotations.boundaries import Boundary

# The width and the layers of a model for fewer than that many boundaries.
MODELS = {5_000: (64, 1), 20_000: (96, 2), math.inf: (256, 3)}
PRIOR = 0.5  # the ridge penalty, against the summed loss of all training captions
STEPS, FEWEST_EPOCHS, MOST_EPOCHS = 800, 8, 80
LONGEST_CAPTION = 40


def sized(config: Config, boundaries: Sequence[Boundary], earlier: Config | None) -> Config:
    """A run that starts from an `earlier` one keeps its sizes, and counts its captions too."""
    captions = [text for boundary in boundaries for text in boundary.captions or ()]
    count = max(len(captions), 1)
    width, layers = next(model for limit, model in MODELS.items() if count < 3 * limit)
    if earlier:
        width, layers = earlier.model.width, earlier.model.layers
    seen = PRIOR / earlier.loss.ridge if earlier and earlier.loss.ridge else 0
    epochs = round(STEPS / math.ceil(count / config.train.batch_size))
    longest = max((len(caption_words(text)) for text in set(captions)), default=1)
    return config.resolved(
        {
            "model.width": width,
            "model.layers": layers,
            "loss.ridge": PRIOR / (count + seen) if config.model.pooled else 0.0,
            "data.max_words": min(longest + 1, LONGEST_CAPTION),
            "train.epochs": min(max(epochs, FEWEST_EPOCHS), MOST_EPOCHS),
        }
    )
