"""LOMO, the Local Maximal Occurrence descriptor (Liao et al., CVPR 2015). It needs no weights."""

import numpy as np

from models.extractors.descriptor import Descriptor
from models.kernels.lomo import BLOCKS, SIZE, compute_lomo


class Lomo(Descriptor):
    """The LOMO extractor: 26,960 values in one colour and two texture blocks of unit norm.

    The colour block differs from the authors', whose Retinex is not published as source. The
    embedding omits the second texture block, which lowers ranking accuracy.
    """

    size = SIZE
    parts = (sum(BLOCKS),)

    def __init__(self) -> None:
        super().__init__(compute_lomo, np.repeat([True, True, False], BLOCKS))
