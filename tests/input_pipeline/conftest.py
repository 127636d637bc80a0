import numpy as np
import pytest
import safetensors.numpy


@pytest.fixture(scope="session")
def save_resnet():
    """Writes one block with random weights, under torchvision's names."""

    def save(folder, seed=0):
        rng, weights = np.random.default_rng(seed), {}
        for name, shape in {
            "conv1": (4, 3, 7, 7),
            "layer1.0.conv1": (4, 4, 3, 3),
            "layer1.0.conv2": (4, 4, 3, 3),
        }.items():
            weights[f"{name}.weight"] = rng.normal(size=shape).astype(np.float32)
            for part in ("weight", "bias", "running_mean", "running_var"):
                weights[f"{name.replace('conv', 'bn')}.{part}"] = rng.random(4, np.float32)
        folder.mkdir(exist_ok=True)
        safetensors.numpy.save_file(weights, folder / "model.safetensors")
        return folder

    return save
