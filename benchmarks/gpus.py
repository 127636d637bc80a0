"""GPUs to compile for on a machine that has none, and what a compiled program holds."""

import contextlib
import importlib.util
import math
import re
from collections.abc import Iterator
from typing import NamedTuple
from unittest import mock

import jax
from jax.experimental import topologies

from whenwhat_core.devices.mesh import Replicas


class Machine(NamedTuple):
    devices: int
    card: str
    memory: int  # bytes on each card
    figures: str  # those in which cards differ, as fields of XLA's GpuDeviceInfoProto


MACHINES = {
    "h100": Machine(
        8,
        "NVIDIA H100 80GB HBM3",
        84_942_979_072,
        """cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
        core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98  threads_per_core_limit: 2048
        memory_bandwidth: 3352320000000  l2_cache_size: 52428800
        shared_memory_per_block_optin: 232448  shared_memory_per_core: 233472""",
    ),
    # A card with no bfloat16.
    "t4": Machine(
        1,
        "Tesla T4",
        15_828_320_256,
        """cuda_compute_capability { major: 7 minor: 5 }
        core_count: 40  fpus_per_core: 64  clock_rate_ghz: 1.59  threads_per_core_limit: 1024
        memory_bandwidth: 320064000000  l2_cache_size: 4194304
        shared_memory_per_block_optin: 65536  shared_memory_per_core: 65536""",
    ),
}
# XLA's GpuTargetConfigProto, as text.
_TARGET = """
platform_name: "CUDA"
device_description_str: "{card}"
dnn_version_info {{ major: 9 minor: 10 }}
gpu_device_info {{
  name: "{card}"  device_memory_size: {memory}
  {figures}
  threads_per_warp: 32  threads_per_block_limit: 1024  shared_memory_per_block: 49152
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
def compiling_for(name: str) -> Iterator[None]:
    """The library chooses as it would on that machine. Programs can be compiled, but not run."""
    if not importlib.util.find_spec("jax_plugins"):
        raise SystemExit("This needs XLA's GPU compiler, though no GPU: pip install '.[cuda13]'")
    machine = MACHINES[name]
    target = _TARGET.format(**machine._asdict())
    topology = topologies.get_topology_desc(
        name, "cuda", target_config=target, topology=f"1x1x{machine.devices}"
    )
    with (
        mock.patch.multiple(jax, default_backend=lambda: "gpu", devices=lambda: topology.devices),
        mock.patch.object(Replicas, "memory", 0.75 * machine.memory),  # JAX's default share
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
