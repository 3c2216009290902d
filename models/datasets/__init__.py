"""Readers for the directory layouts and protocols of the public re-identification datasets."""

from models.datasets.base import Dataset
from models.datasets.cuhk01 import Cuhk01
from models.datasets.grid import Grid
from models.datasets.market1501 import Market1501
from models.datasets.prid450s import Prid450s
from models.datasets.prid2011 import Prid2011
from models.datasets.three_dpes import ThreeDPeS
from models.datasets.viper import Viper

DATASETS: dict[str, type[Dataset]] = {
    "viper": Viper,
    "market1501": Market1501,
    "prid2011": Prid2011,
    "prid450s": Prid450s,
    "cuhk01": Cuhk01,
    "grid": Grid,
    "3dpes": ThreeDPeS,
}
