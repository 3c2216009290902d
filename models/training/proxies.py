"""Contrastive losses against camera-aware proxies, with online association (Wang et al. 2022).

The paper sets the number of associated proxies for each dataset. Here it is three quarters of the
mean number of cameras that a cluster spans.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.arrays import Integers
from models.groups import intersect_groups
from models.training.clustering.pseudo_labels import sum_by_group

TEMPERATURE = 0.08
MOMENTUM = 0.2
HARD_NEGATIVE_COUNT = 50
# In association, the weight of an image's own similarity. Its proxy's similarity has the rest.
IMAGE_WEIGHT = 0.15


def assign_proxies(cluster_labels: Integers, cameras: Integers) -> Integers:
    """Return an index for each (cluster, camera) pair, and -1 for an image without a cluster."""
    proxies, is_clustered = np.full(len(cluster_labels), -1), cluster_labels >= 0
    proxies[is_clustered] = intersect_groups(cluster_labels[is_clustered], cameras[is_clustered])
    return proxies


def _compute_contrastive_loss(cosines: Tensor, is_positive: Tensor) -> Tensor:
    """Return the cross-entropy over the equally weighted positives and the hardest negatives."""
    logits, count = cosines / TEMPERATURE, min(HARD_NEGATIVE_COUNT, cosines.shape[1])
    negatives = logits.masked_fill(is_positive, -torch.inf).topk(count, sorted=False).values
    candidates = torch.cat([logits.masked_fill(~is_positive, -torch.inf), negatives], dim=1)
    return (candidates.logsumexp(1) - (logits * is_positive).sum(1) / is_positive.sum(1)).mean()


class ProxyMemory:
    """Holds one unit vector for each cluster in each camera. The vectors get no gradient.

    Args:
        cluster_labels: (N,) identities or clusters, with -1 for an image that is excluded.
        is_pseudo_labeled: whether the labels are clusters, whose errors association corrects.

    Attributes:
        proxy_indices: (N,) each image's row of `vectors`, or -1.
    """

    def __init__(
        self,
        cluster_labels: Integers,
        cameras: Integers,
        device: torch.device,
        *,
        is_pseudo_labeled: bool,
    ) -> None:
        self.cluster_labels = cluster_labels
        self.proxy_indices = assign_proxies(cluster_labels, cameras)
        self._device_indices = torch.tensor(self.proxy_indices, device=device)
        indices, first_rows = np.unique(self.proxy_indices, return_index=True)
        first_rows = first_rows[indices >= 0]
        self._proxy_clusters = torch.tensor(cluster_labels[first_rows], device=device)
        camera_ids, camera_indices = np.unique(cameras[first_rows], return_inverse=True)
        self._proxy_cameras = torch.tensor(camera_indices, device=device)
        self._camera_count, self._is_pseudo_labeled = len(camera_ids), is_pseudo_labeled
        self._associate_count = round(0.75 * len(first_rows) / (cluster_labels.max() + 1))
        self.vectors = torch.empty(len(first_rows), 0, device=device)

    def reset_vectors(self, features: Tensor, rows: Integers) -> None:
        """Set each proxy to the mean direction of its images' `features`."""
        sums = sum_by_group(features, self.proxy_indices[rows] + 1)[1:]
        self.vectors = functional.normalize(sums)

    def compute_losses(self, features: Tensor, rows: Tensor) -> dict[str, Tensor]:
        """Return the losses of the unit `features` (N, D) of the images at `rows`."""
        proxies = self._device_indices[rows]
        # The backward pass needs the vectors as they are before `update_vectors`.
        cosines = features @ self.vectors.clone().T
        in_cluster = self._proxy_clusters == self._proxy_clusters[proxies, None]
        losses = {"proxy_loss": _compute_contrastive_loss(cosines, in_cluster)}
        if self._is_pseudo_labeled:
            is_associated = self._mask_associated(cosines.detach(), proxies)
            losses["association_loss"] = _compute_contrastive_loss(cosines, is_associated)
        return losses

    def _mask_associated(self, cosines: Tensor, proxies: Tensor) -> Tensor:
        """Select the nearest proxy of each camera, in any cluster, and keep the nearest few."""
        similarities = (self.vectors[proxies] @ self.vectors.T).lerp(cosines, IMAGE_WEIGHT)
        cameras = self._proxy_cameras.expand_as(similarities)
        maxima = similarities.new_full((len(proxies), self._camera_count), -torch.inf)
        maxima.scatter_reduce_(1, cameras, similarities, "amax")
        thresholds = maxima.topk(self._associate_count).values[:, -1:]
        return (similarities == maxima.gather(1, cameras)) & (similarities >= thresholds)

    @torch.no_grad()
    def update_vectors(self, features: Tensor, rows: Tensor, images_per_proxy: int) -> None:
        """Move each proxy towards each of its `images_per_proxy` adjacent images, in order."""
        for offset in range(images_per_proxy):
            proxies = self._device_indices[rows[offset::images_per_proxy]]
            moved = features[offset::images_per_proxy].lerp(self.vectors[proxies], MOMENTUM)
            # A proxy can be sampled twice, and concurrent writes to a row must be identical.
            first_indices = (proxies[:, None] == proxies).byte().argmax(1)
            self.vectors[proxies] = functional.normalize(moved)[first_indices]
