"""The optional parts of the install, as pyproject.toml names them."""

from importlib.util import find_spec

from dagmm.errors import NotInstalled

_MODULES = {
    "bayes": ("nutpie", "arviz"),
    "criteria": ("sympy",),
    "dask": ("dask", "distributed"),
    "estimators": ("sklearn",),
    "hmmlearn": ("hmmlearn",),
    "pgmpy": ("pgmpy",),
    "plot": ("matplotlib",),
    "torch": ("torch",),
}


def has_extra(extra: str) -> bool:
    return all(map(find_spec, _MODULES[extra]))


def require_extra(extra: str, what: str, otherwise: str = "") -> None:
    """Raise unless an extra is installed. `what` needs it, and `otherwise` is another remedy."""
    if not has_extra(extra):
        remedy = f'Install it with: pip install "dagmm[{extra}]"'
        raise NotInstalled(f"{what} needs the {extra!r} extra. {otherwise}{remedy}")
