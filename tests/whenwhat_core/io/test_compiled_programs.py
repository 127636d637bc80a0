import os
import subprocess
import sys

PROGRAM = """
import jax
from whenwhat_core.io.compiled_programs import keep_compiled_programs

keep_compiled_programs()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.jit(jax.lax.sin)(1.0)
"""


def test_a_program_that_was_cut_short_is_replaced_without_a_warning(tmp_path):
    def command():
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": "", "WHENWHAT_CACHE": tmp_path}
        program = [sys.executable, "-c", PROGRAM]
        return subprocess.run(program, env=environment, capture_output=True, check=True).stderr

    command()
    (file,) = tmp_path.rglob("*-cache")
    os.truncate(file, 200)
    assert b"compilation cache" not in command() and file.stat().st_size > 200
