from types import SimpleNamespace

import jax
import pytest

from whenwhat_core.nn import precision

ALL = {"auto", "fast", "bfloat16"}


@pytest.mark.parametrize(
    ("device", "flags", "in_bfloat16"),
    [
        ({"platform": "tpu"}, "", ALL),
        ({"platform": "gpu", "compute_capability": "7.5"}, "avx512_bf16", set()),
        ({"platform": "gpu", "compute_capability": "8.0"}, "", ALL),
        ({"platform": "gpu", "compute_capability": "12.0"}, "", ALL),
        ({"platform": "cpu"}, "avx2 f16c", {"bfloat16"}),
        ({"platform": "cpu"}, "avx2 avx512_bf16", {"fast", "bfloat16"}),
    ],
)
def test_bfloat16_is_used_where_the_hardware_has_it(device, flags, in_bfloat16, monkeypatch, write):
    monkeypatch.setattr(jax, "devices", lambda: [SimpleNamespace(**device)])
    monkeypatch.setattr(precision, "_CPU_INFO", write("cpuinfo", f"flags : {flags}\n"))
    chosen = {name for name in {*ALL, "float32"} if precision.compute_dtype(name) == "bfloat16"}
    assert chosen == in_bfloat16
