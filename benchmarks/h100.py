"""Eight H100s to compile for, on a machine that has none, and what a compiled program holds."""

import contextlib
import importlib.util
import math
import re
from collections.abc import Iterator
from unittest import mock

import jax
from jax.experimental import topologies

from whenwhat_core.devices.mesh import Replicas

DEVICES, MEMORY = 8, 84_942_979_072
# The figures of an H100 SXM, as XLA's GpuTargetConfigProto.
_CARD = f"""
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info {{ major: 9 minor: 10 }}
gpu_device_info {{
  name: "NVIDIA H100 80GB HBM3"
  cuda_compute_capability {{ major: 9 feature_extension: ACCELERATED_FEATURES }}
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: {MEMORY}  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  thread_dim_limit_x: 1024  thread_dim_limit_y: 1024  thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  driver_version: "13.0.0"  runtime_version: "13.0.0"  dnn_version: "9.10.0"
}}
"""
# Instructions that start no work on the device.
_FREE = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element", "partition-id"}
_CONTROL = {"while", "conditional", "call"}
_BYTES = {"f32": 4, "s32": 4, "bf16": 2}


@contextlib.contextmanager
def eight_h100s() -> Iterator[None]:
    """The library chooses as it would on them. Programs can be compiled, but not run."""
    if not importlib.util.find_spec("jax_plugins"):
        raise SystemExit("This needs XLA's GPU compiler, though no GPU: pip install '.[cuda13]'")
    topology = topologies.get_topology_desc(
        "h100", "cuda", target_config=_CARD, topology=f"1x1x{DEVICES}"
    )
    with (
        mock.patch.multiple(jax, default_backend=lambda: "gpu", devices=lambda: topology.devices),
        mock.patch.object(Replicas, "memory", 0.75 * MEMORY),  # JAX's default share
    ):
        yield


def _instructions(hlo: str) -> Iterator[tuple[str, str]]:
    """The result's type and the operation of each, outside fusions. A loop's body counts once."""
    found = re.findall(r"^(ENTRY )?%(\S+) \([^\n]*\{\n(.*?)^\}", hlo, re.S | re.M)
    bodies = {name: body for _, name, body in found}
    waiting = [name for entry, name, _ in found if entry]
    while waiting:
        for line in re.finditer(r" = (.*?) ([a-z-]+)\((.*)", bodies[waiting.pop()]):
            result, operation, rest = line.groups()
            called = [name for name in re.findall(r"%([\w.-]+)", rest) if name in bodies]
            if operation in _CONTROL or operation == "async-start":
                waiting += called
            else:
                yield result, operation


def kernels(hlo: str) -> int:
    """Fusions, cuBLAS and cuDNN calls, copies and collectives alike."""
    return sum(not (name in _FREE or name.endswith("-done")) for _, name in _instructions(hlo))


def all_reduced_bytes(hlo: str) -> int:
    results = [r for r, name in _instructions(hlo) if name in ("all-reduce", "all-reduce-done")]
    return sum(
        _BYTES[dtype] * math.prod(map(int, filter(None, shape.split(","))))
        for dtype, shape in re.findall(r"(\w+)\[([\d,]*)\]", " ".join(results))
    )


def float32_products(stablehlo: str) -> int:
    products = re.findall(r"(?:dot_general|convolution)(.*): \((.*)\) ->", stablehlo)
    # Attention's gradient has float32 operands, and asks for them to be multiplied in bfloat16.
    return sum("f32" in types and "precision_type = bf16" not in how for how, types in products)
