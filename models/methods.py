"""The registry of training methods. Estimators are slow to import, so they load on use."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from models.estimator import MethodSettings
from models.learning.auto.settings import AutoSettings
from models.learning.mkssl.settings import (
    MkfslSettings,
    MksdaSettings,
    MksslSettings,
    XqdaSettings,
)
from models.training.settings import NetworkSettings, SelfTrainSettings, SupervisedSettings
from models.training.spa.settings import SpaSettings


@dataclass(frozen=True)
class TrainingMethod:
    """A registry entry that describes one training method.

    Attributes:
        estimator: the class to import, as `module:name`.
        descriptors: the default descriptors, used in addition to any available networks.
        baseline: whether the method is only for benchmarks.
        label_ratio: the default fraction of identities that a benchmark labels.
    """

    estimator: str
    settings: type[MethodSettings]
    descriptors: tuple[str, ...] = ("gog",)
    baseline: bool = False
    label_ratio: float = 1 / 3

    @property
    def trains_network(self) -> bool:
        return issubclass(self.settings, NetworkSettings)

    def create_estimator(self, settings: MethodSettings) -> Any:
        """Return a `NetworkMethod` if the method trains a network, or else an `Estimator`."""
        return resolve_name(self.estimator)(**settings.model_dump())


METHODS = {
    "auto": TrainingMethod(
        "models.learning.auto.estimator:Auto", AutoSettings, ("gog", "lomo", "whos")
    ),
    "mkssl": TrainingMethod("models.learning.mkssl.estimator:Mkssl", MksslSettings),
    "self-train": TrainingMethod(
        "models.training.self_train:SelfTrain", SelfTrainSettings, label_ratio=0
    ),
    "spa": TrainingMethod("models.training.spa.method:Spa", SpaSettings, label_ratio=0),
    "supervised": TrainingMethod(
        "models.training.supervised:Supervised", SupervisedSettings, label_ratio=1
    ),
    "mkfsl": TrainingMethod("models.learning.mkfsl:Mkfsl", MkfslSettings, baseline=True),
    "mksda": TrainingMethod("models.learning.mksda:Mksda", MksdaSettings, baseline=True),
    "xqda": TrainingMethod("models.learning.xqda:Xqda", XqdaSettings, baseline=True),
}
