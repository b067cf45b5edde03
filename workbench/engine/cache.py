"""JAX's persistent compilation cache, which spares later processes the first call's compiling."""

import os
import sys
from pathlib import Path

from workbench.files import PathLike


def enable_compilation_cache(folder: PathLike | None = None) -> Path:
    """Keep JAX's compiled programs on disk, for this process and those it starts. Call it before the first gradient.

    `workbench lab` calls this; importing the package does not, since the setting covers all of JAX. The local
    kernel keeps itself on disk in any case.

    Args:
        folder: Where to keep them. By default that is `JAX_COMPILATION_CACHE_DIR`, or else `fabric-workbench/jax` in
            the user's cache folder.

    Returns:
        The folder.

    >>> wb.enable_compilation_cache().is_absolute()
    True
    """
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fabric-workbench" / "jax"
    path = Path(folder or os.environ.get("JAX_COMPILATION_CACHE_DIR") or default)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(path)
    # JAX's own threshold of a second would skip most of our programs.
    least_s = os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    if jax := sys.modules.get("jax"):  # It reads the environment only when first imported.
        jax.config.update("jax_compilation_cache_dir", str(path))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", float(least_s))
    return path
