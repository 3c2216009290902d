"""WHOS, Weighted Histograms of Overlapping Stripes (Lisanti et al., 2015). It needs no weights."""

import numpy as np

from models.extractors.descriptor import Descriptor
from models.kernels.whos import BLOCKS, SIZE, compute_whos


class Whos(Descriptor):
    """The WHOS extractor: 5,138 values, the square roots of colour histograms, HOG and LBP.

    The authors published no extractor. This is the form used in the benchmark of Karanam et al.,
    which weights pixels by a Gaussian where the paper has an Epanechnikov mask.
    The embedding omits LBP, which lowers ranking accuracy.
    """

    size = SIZE
    parts = (sum(BLOCKS),)

    def __init__(self) -> None:
        super().__init__(compute_whos, np.repeat([True, True, False], BLOCKS))
