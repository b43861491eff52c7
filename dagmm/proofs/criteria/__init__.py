"""Decoding criteria: their notation, their best paths, and whether two of them agree."""

from dagmm.support.extras import require_extra

require_extra("criteria", "A decoding criterion")
