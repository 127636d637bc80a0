"""Making PyTorch models worth comparing with."""

import numpy as np
import torch

from whenwhat.cli import main


def assert_close(ours, expected):
    """To a relative error of 1e-4. `pytest -s` shows the errors."""
    expected = np.asarray(expected)
    assert ours.shape == expected.shape
    error = np.linalg.norm(ours - expected) / np.linalg.norm(expected)
    print(f"relative error {error:.1e}")
    assert error < 1e-4


def scrambled(model):
    """Moves the biases, scales and statistics off their first values, so that each one counts."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and (tensor.ndim == 1 or "bias_table" in name):
            tensor += 0.2 * torch.rand_like(tensor) - 0.1
    return model.eval()


def converted(model, folder):
    """As torchvision publishes a model, through `whenwhat convert`."""
    torch.save(model.state_dict(), folder / "weights.pth")
    assert main(["convert", str(folder / "weights.pth"), str(folder / "model")]) == 0
    return folder / "model"
