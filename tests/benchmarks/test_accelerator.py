import subprocess
import sys

# JAX refuses a number of devices once it has started any.
PROGRAM = """
import pathlib, jax
from benchmarks import accelerator

def command(*arguments, cache):
    jax.config.update("jax_num_cpu_devices", jax.config.jax_num_cpu_devices + 1)
    raise SystemExit(arguments[0])

accelerator.command = command
print(next(accelerator.accelerator(pathlib.Path("unused"))))
"""


def test_the_demos_start_before_the_benchmark_holds_a_device():
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert result.stderr.splitlines()[-1:] == ["train"], result.stdout
