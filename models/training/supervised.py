"""`supervised`: the proxy loss of `self-train`, with identity labels in place of clusters."""

from functools import partial

from models.arrays import Integers
from models.errors import TrainingError
from models.estimator import Metrics
from models.training.clustering.pseudo_labels import compact_labels
from models.training.distillation import plan_distillation
from models.training.network_method import NetworkMethod
from models.training.proxy_contrast import ProxyContrastStage
from models.training.run import StageSpec, TrainingRun
from models.training.settings import SupervisedSettings


class Supervised(NetworkMethod[SupervisedSettings]):
    """Trains on the images that have an identity, and ignores the others."""

    Settings = SupervisedSettings

    def _plan_stages(self, settings: SupervisedSettings, run: TrainingRun) -> list[StageSpec]:
        def get_labels(rows: Integers, *_: object) -> tuple[Integers, Metrics]:
            labels = compact_labels(run.task.images.labels.identities[rows])
            if labels.max() < 1:
                raise TrainingError("supervised has images of fewer than 2 identities left")
            return labels, {"identities": int(labels.max()) + 1}

        create = partial(ProxyContrastStage, run, settings, get_labels, is_pseudo_labeled=False)
        max_images = settings.get_max_epochs(on_gpu=run.trainer.hardware.is_gpu) * run.budget.images
        return [
            StageSpec("fine-tuning", create, max_images),
            *plan_distillation(run, settings, max_images),
        ]
