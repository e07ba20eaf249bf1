"""`ti.extension`."""

from enum import Enum


class extension(Enum):
    """Taichi's names for the features that a back end may lack."""

    sparse, quant, mesh, quant_basic, data64, adstack, bls, assertion, extfunc = range(9)
