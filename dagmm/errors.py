"""Every error that dagmm raises on purpose."""


class DagmmError(Exception):
    """Base of all deliberate errors. The message gives the cause, the place and the remedy."""

    approximable = False  # whether another `approximate=` might answer; the message then names it


class FormulaError(DagmmError, ValueError):
    """A formula, criterion or declaration is malformed."""


class ParameterError(DagmmError, ValueError):
    """A parameter or an option is missing, misshapen or out of range."""


class DataError(DagmmError, ValueError):
    """Data or a file cannot be read as the model needs it."""


class ImpossibleEvidence(DagmmError, ValueError):
    """The data has probability zero, so nothing can be conditioned on it."""


class Unsupported(DagmmError):
    """The request is well formed, but cannot be answered exactly."""


class NotInstalled(Unsupported, ImportError):
    """The request needs an optional part of the install."""


class TooLarge(DagmmError):
    """A table, plan or result is past a documented limit."""


class Undecided(DagmmError):
    """Neither a proof nor a counterexample was found."""


class UnknownName(ParameterError, KeyError):
    """A key names no factor, parameter or variable of the model."""

    __str__ = Exception.__str__  # KeyError would quote the message


class FileError(DagmmError, OSError):
    """The operating system refused to read or write a file."""
