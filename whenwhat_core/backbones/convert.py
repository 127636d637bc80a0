"""Turning PyTorch weights into a folder that loads without PyTorch."""

import pickle
import shutil
from pathlib import Path

from whenwhat_core.backbones.hub import fetch
from whenwhat_core.backbones.pretrained import SETTINGS_FILES, WEIGHTS_FILE
from whenwhat_core.errors import InputError

_PYTORCH_FILE = "pytorch_model.bin"


def convert(source: str, out: Path) -> None:
    """`source` is a .pth or .bin file, or a folder or hub name with a pytorch_model.bin."""
    try:
        import torch
        from safetensors.torch import save_file
    except ImportError:
        raise InputError(
            "`convert` needs PyTorch: pip install '.[convert]' in the checkout."
        ) from None
    target = out if out.suffix == ".safetensors" else out / WEIGHTS_FILE
    if target.exists():
        raise InputError(f"{target} exists already.")
    path = Path(source)
    if not path.is_file():
        path = fetch(source, (_PYTORCH_FILE, *SETTINGS_FILES)) / _PYTORCH_FILE
    try:
        # Only tensors are rebuilt, so no code in the file can run.
        loaded = torch.load(path, map_location="cpu", weights_only=True)
        loaded = loaded.get("state_dict", loaded)
        tensors = {name: tensor.contiguous().clone() for name, tensor in loaded.items()}
    except (pickle.UnpicklingError, RuntimeError, EOFError, AttributeError, KeyError):
        raise InputError(f"{path} is not a PyTorch file that holds only named weights.") from None
    target.parent.mkdir(parents=True, exist_ok=True)
    # A .bin comes with settings files; a .pth is torchvision's, and has none.
    for name in SETTINGS_FILES if path.suffix == ".bin" else ():
        if (path.parent / name).exists() and not (target.parent / name).exists():
            shutil.copyfile(path.parent / name, target.parent / name)
    partial = target.with_suffix(".partial")
    save_file(tensors, partial)
    partial.replace(target)
