"""Re-ranking of a probe's nearest images, using their neighbourhood graph."""

from models.reranking.base import Reranker
from models.reranking.k_reciprocal import KReciprocal
from models.reranking.manifold import Manifold

RERANKERS: dict[str, type[Reranker]] = {"manifold": Manifold, "k-reciprocal": KReciprocal}
# Needs a fitted `TransitionModel`, and combines with any one of `RERANKERS`.
SPATIOTEMPORAL = "spatiotemporal"
