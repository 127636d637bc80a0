"""Turning PyTorch weights into a folder that loads without PyTorch."""

import pickle
from pathlib import Path

from whenwhat_core.backbones.hub import open_repository
from whenwhat_core.backbones.pretrained import WEIGHTS_FILE
from whenwhat_core.errors import InputError
from whenwhat_core.io.files import replace_file

_PYTORCH_FILE = "pytorch_model.bin"
_SETTINGS_FILES = (
    *("config.json", "preprocessor_config.json", "processor_config.json"),
    *("tokenizer.json", "tokenizer_config.json"),
    *("modules.json", "sentence_bert_config.json", "1_Pooling/config.json"),
)
# Before this version, a crafted file can run code despite `weights_only` (CVE-2026-24747).
_SAFE_TORCH = "2.10"


def convert(source: str, out: Path) -> None:
    """`source` is a .pth or .bin file, or a folder or hub name with a pytorch_model.bin."""
    try:
        import torch
        from safetensors.torch import save
    except ImportError:
        raise InputError(
            "`convert` needs PyTorch: pip install '.[convert]' in the checkout."
        ) from None
    if torch.__version__ < _SAFE_TORCH:  # compares as a version, not as text
        raise InputError(
            f"`convert` needs PyTorch {_SAFE_TORCH} or later to read a file safely, and this is "
            f"{torch.__version__}: pip install '.[convert]' in the checkout."
        )
    target = out if out.suffix == ".safetensors" else out / WEIGHTS_FILE
    if target.exists():
        raise InputError(f"{target} exists already.")
    path = Path(source)
    repository = open_repository(str(path.absolute().parent) if path.is_file() else source)
    if not path.is_file():
        (path,) = repository.get([_PYTORCH_FILE])
    try:
        # Only tensors are rebuilt, so no code in the file can run.
        loaded = torch.load(path, map_location="cpu", weights_only=True)
        loaded = loaded.get("state_dict", loaded)
        tensors = {name: tensor.contiguous().clone() for name, tensor in loaded.items()}
    except (pickle.UnpicklingError, RuntimeError, EOFError, AttributeError, KeyError):
        raise InputError(f"{path} is not a PyTorch file that holds only named weights.") from None
    target.parent.mkdir(parents=True, exist_ok=True)
    # A .bin comes with settings files; a .pth is torchvision's, and has none.
    for name in _SETTINGS_FILES if path.suffix == ".bin" else ():
        if not (copy := target.parent / name).exists() and (settings := repository.find(name)):
            replace_file(copy, settings.read_bytes())
    replace_file(target, save(tensors))
