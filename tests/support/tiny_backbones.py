"""Tiny backbones with random weights, in the files and under the names that transformers uses."""

import json
import string

import numpy as np
import safetensors.numpy
import scipy.linalg

WIDTH, MAX_TOKENS = 8, 24
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
LETTERS = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
VOCABULARY = [*SPECIAL, *LETTERS, "the", "red", "green", "blue", "square", "circle", "moves"]
PROCESSOR = {"size": 16, "crop_size": 16, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}


def _tokenizer():
    """WordPiece. Like MiniLM's, the file asks for padding and truncation, which must be ignored."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    padding = {"direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
    return {
        "version": "1.0",
        "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "padding": {"strategy": {"Fixed": 12}, "pad_to_multiple_of": None, **padding},
        "added_tokens": [
            {"id": index, "content": token, "special": True, **flags}
            for index, token in enumerate(SPECIAL)
        ],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
        "decoder": None,
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {token: index for index, token in enumerate(VOCABULARY)},
        },
    }


def _layers(prefix, dense, norms):
    shapes = {f"{prefix}{name}.weight": (WIDTH, WIDTH) for name in dense}
    shapes |= {f"{prefix}{name}.weight": (WIDTH,) for name in norms}
    return shapes | {f"{prefix}{name}.bias": (WIDTH,) for name in (*dense, *norms)}


def _two_towers():
    dense = [*(f"self_attn.{part}_proj" for part in ("q", "k", "v", "out")), "mlp.fc1", "mlp.fc2"]
    return {
        **_layers("text_model.encoder.layers.0.", dense, ["layer_norm1", "layer_norm2"]),
        **_layers("vision_model.encoder.layers.0.", dense, ["layer_norm1", "layer_norm2"]),
        **_layers("", [], ["text_model.final_layer_norm", "vision_model.post_layernorm"]),
        "text_model.embeddings.token_embedding.weight": (len(VOCABULARY), WIDTH),
        "text_model.embeddings.position_embedding.weight": (MAX_TOKENS, WIDTH),
        "vision_model.embeddings.patch_embedding.weight": (WIDTH, 3, 8, 8),
        "logit_scale": (1,),
    }


def _clip():
    return _two_towers() | {
        **_layers("vision_model.", [], ["pre_layrnorm"]),
        "vision_model.embeddings.class_embedding": (WIDTH,),
        "vision_model.embeddings.position_embedding.weight": (5, WIDTH),
        "visual_projection.weight": (6, WIDTH),
        "text_projection.weight": (6, WIDTH),
    }


def _siglip():
    head = ["attention.out_proj", "mlp.fc1", "mlp.fc2"]
    return _two_towers() | {
        **_layers("vision_model.head.", head, ["layernorm"]),
        **_layers("text_model.", ["head"], []),
        "vision_model.embeddings.patch_embedding.bias": (WIDTH,),
        "vision_model.embeddings.position_embedding.weight": (4, WIDTH),
        "vision_model.head.probe": (1, 1, WIDTH),
        "vision_model.head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "vision_model.head.attention.in_proj_bias": (3 * WIDTH,),
        "logit_bias": (1,),
    }


def _bert():
    dense = [f"attention.self.{part}" for part in ("query", "key", "value")]
    dense += ["attention.output.dense", "intermediate.dense", "output.dense"]
    return {
        **_layers("encoder.layer.0.", dense, ["attention.output.LayerNorm", "output.LayerNorm"]),
        **_layers("embeddings.", [], ["LayerNorm"]),
        "embeddings.word_embeddings.weight": (len(VOCABULARY), WIDTH),
        "embeddings.position_embeddings.weight": (2 * MAX_TOKENS, WIDTH),
        "embeddings.token_type_embeddings.weight": (2, WIDTH),
    }


def write_settings(folder, files):
    for name, settings in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(settings))


def write_backbone(folder, kind, seed=0):
    """`kind` is "clip", "siglip" or "bert". Returns the folder's name, as a backbone's."""
    heads = {"num_attention_heads": 2}
    files = {"tokenizer.json": _tokenizer(), "tokenizer_config.json": {"pad_token": "[PAD]"}}
    if kind == "bert":
        modules = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
        files |= {
            "config.json": {"model_type": kind, **heads},
            "modules.json": [
                {"path": path, "type": f"sentence_transformers.models.{name}"}
                for path, name in modules.items()
            ],
            "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
            "sentence_bert_config.json": {"max_seq_length": MAX_TOKENS},
        }
    else:
        files |= {
            "config.json": {"model_type": kind, "text_config": heads, "vision_config": heads},
            "preprocessor_config.json": PROCESSOR,
        }
    write_settings(folder, files)
    rng, shapes = np.random.default_rng(seed), {"clip": _clip, "siglip": _siglip, "bert": _bert}
    weights = {key: rng.normal(0, 0.5, shape) for key, shape in shapes[kind]().items()}
    safetensors.numpy.save_file(
        {key: value.astype(np.float32) for key, value in weights.items()},
        folder / "model.safetensors",
    )
    return str(folder)


def write_colour_backbone(folder, kind):
    """A "clip" or a "bert" whose weights are set by hand, so that it knows the vocabulary's words.

    A text is the sum of its words' own directions, and a picture that of the colours in it.
    """
    write_backbone(folder, kind)
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    for name, array in weights.items():
        array[...] = 1 if "norm" in name.lower() and name.endswith("weight") else 0
    # Orthogonal and with a mean of zero, so that layer normalisation only scales them.
    directions = scipy.linalg.hadamard(WIDTH)[1:7].astype(np.float32)
    (words,) = (array for name, array in weights.items() if array.shape[0] == len(VOCABULARY))
    words[-6:] = directions  # red, green, blue, square, circle, moves
    if kind == "clip":
        for name, array in weights.items():  # attention that takes the mean of the tokens
            if name.endswith(("v_proj.weight", "out_proj.weight")):
                array[...] = np.eye(WIDTH)
            elif name.endswith("projection.weight"):
                array[...] = directions
        weights["vision_model.embeddings.patch_embedding.weight"] += directions[:3].T[
            ..., None, None
        ]
        settings = PROCESSOR | {"image_mean": [0] * 3}
        write_settings(folder, {"preprocessor_config.json": settings})
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    return str(folder)


def shard(folder):
    """Splits a backbone's weights over two files and an index."""
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    places = {key: f"model-0000{1 + n % 2}-of-00002.safetensors" for n, key in enumerate(weights)}
    for file in set(places.values()):
        part = {key: value for key, value in weights.items() if places[key] == file}
        safetensors.numpy.save_file(part, folder / file)
    write_settings(folder, {"model.safetensors.index.json": {"weight_map": places}})
    (folder / "model.safetensors").unlink()
