import os
import subprocess
import sys


def test_a_config_sets_the_devices_and_the_cache_although_reading_it_imports_jax(tmp_path):
    script = """if True:
        import jax
        from comap_jax.config import resolve
        from comap_jax.modes import check, evaluate, export, plan, play, sweep
        from comap_jax.runner import process
        process.prepare(resolve({"mesh.cpu_devices": 3}))
        print(jax.device_count(), jax.config.jax_compilation_cache_dir)
    """
    env = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    env |= {"JAX_PLATFORMS": "cpu", "XDG_CACHE_HOME": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert printed.startswith("3 ") and printed.strip().endswith("comap_jax/compiled")
