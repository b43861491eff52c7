"""Compile generated source, and keep the machine code in the user's cache folder."""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from dagmm.engine.jit.source import Rendered

_SEAL = "seal"
_kernels: dict[str, Callable[..., int]] = {}
_lock = threading.Lock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def cache_folder() -> Path:
    """Return `DAGMM_CACHE`, or dagmm's place in the user's cache folder."""
    import platformdirs

    return Path(os.environ.get("DAGMM_CACHE") or platformdirs.user_cache_dir("dagmm"))


def compiled(rendered: Rendered) -> Callable[..., int]:
    """Return the kernel: from memory, from disk, or newly compiled."""
    if rendered.text not in _kernels:
        with _lock:
            if rendered.text not in _kernels:
                _kernels[rendered.text] = _load(rendered)
    return _kernels[rendered.text]


def _load(rendered: Rendered) -> Callable[..., int]:
    folder = _folder(rendered)
    with suppress(OSError):
        # Damaged machine code could crash the process, so only a sealed folder is opened.
        if (folder / _SEAL).read_bytes() == _digest(folder):
            return _compile(rendered, folder)
    with suppress(OSError):
        shutil.rmtree(folder, ignore_errors=True)
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=folder.parent))
        try:
            (draft / "kernel.py").write_text(rendered.text)
            kernel = _compile(rendered, draft)
            (draft / _SEAL).write_bytes(_digest(draft))
            with suppress(OSError):  # another process got there first
                draft.rename(folder)
            return kernel
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return _compile(rendered, None)


def _compile(rendered: Rendered, folder: Path | None) -> Callable[..., int]:
    import numba

    def numba_type(kind: str) -> Any:
        scalar = getattr(numba.types, kind.removesuffix("[]"))
        return numba.types.Array(scalar, 1, "C", readonly=True) if kind.endswith("[]") else scalar

    module = ModuleType(f"dagmm_kernel_{_folder(rendered).name}")
    sys.modules[module.__name__] = module
    path = str(folder / "kernel.py") if folder else "<dagmm kernel>"
    exec(compile(rendered.text, path, "exec"), vars(module))
    signature = numba.int64(*(numba_type(kind) for _, kind in rendered.arguments))
    options: Any = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
    return numba.njit(signature, cache=folder is not None, **options)(module.kernel)


def _folder(rendered: Rendered) -> Path:
    return cache_folder() / hashlib.sha256(_toolchain() + rendered.text.encode()).hexdigest()[:32]


@cache
def _toolchain() -> bytes:
    """Return all that a kernel's machine code depends on, beside its own source."""
    import numba
    from llvmlite.binding import get_host_cpu_features, get_host_cpu_name

    machine = (
        sys.version,
        numba.__version__,
        get_host_cpu_name(),
        get_host_cpu_features().flatten(),
    )
    here = Path(__file__).parent
    sources = [
        (here / f"{name}.py").read_bytes()
        for name in ("arithmetic", "bounds", "intrinsics", "vectors")
    ]
    return b"".join([repr(machine).encode(), *sources])


def _digest(folder: Path) -> bytes:
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != _SEAL)
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest().encode()
