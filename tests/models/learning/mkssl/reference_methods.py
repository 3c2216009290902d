"""Reference implementations of the kernel methods, with dense graphs and loops over pairs.

Each takes lists of training and test descriptors, and returns the test images' distances.
"""

import itertools

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist


def normalise_parts(train_descriptor, test_descriptor):
    """Centre both descriptors on the training mean, and scale each part to unit norm."""
    edges = np.cumsum(train_descriptor.parts)[:-1]
    mean = train_descriptor.values.astype(float).mean(axis=0)
    return [
        np.hstack(
            [
                part / linalg.norm(part, axis=1)[:, None]
                for part in np.hsplit(descriptor.values - mean, edges)
            ]
        )
        for descriptor in (train_descriptor, test_descriptor)
    ]


def compute_kernels(train_descriptors, test_descriptors, labels, rows, is_linear=False):
    """Return the fused kernel of the training `rows`, and the test images' values against them."""
    base_kernels = []
    for train_descriptor, test_descriptor in zip(train_descriptors, test_descriptors, strict=True):
        train_values, test_values = (
            item / np.sqrt(len(train_descriptor.parts))
            for item in normalise_parts(train_descriptor, test_descriptor)
        )
        train_values = train_values[rows]
        if is_linear:
            base_kernels.append((train_values @ train_values.T, test_values @ train_values.T))
            continue
        train_distances, test_distances = (
            cdist(train_values, train_values, "sqeuclidean"),
            cdist(test_values, train_values, "sqeuclidean"),
        )
        for width in np.arange(20, 31) / 10 * train_distances.mean():
            base_kernels.append((np.exp(-train_distances / width), np.exp(-test_distances / width)))
    is_labelled = labels[rows] >= 0
    ideal_kernel = labels[rows][is_labelled, None] == labels[rows][is_labelled]
    blocks = [kernel[is_labelled][:, is_labelled] for kernel, _ in base_kernels]
    weights = np.array([(block * ideal_kernel).sum() / linalg.norm(block) for block in blocks])
    return [
        np.tensordot(weights / weights.sum(), matrices, 1)
        for matrices in zip(*base_kernels, strict=True)
    ]


def solve_eigenproblem(scatter, penalty, labels):
    penalty = penalty + 0.01 * np.trace(penalty) / len(penalty) * np.eye(len(penalty))
    values, vectors = linalg.eig(np.linalg.solve(penalty, scatter))
    return vectors[:, np.argsort(-values.real)[: len(set(labels) - {-1}) - 1]].real


def compute_laplacian(graph):
    return np.diag(graph.sum(axis=1)) - graph


def build_knn_mask(similarities, k):
    return similarities >= np.sort(similarities, axis=1)[:, [-k]]


def run_mkssl(
    train_descriptors,
    test_descriptors,
    labels,
    cameras,
    *,
    rows,
    round_count,
    eta=1,
    k=2,
    rule=None,
    is_linear=False,
):
    kernel, test_kernel = compute_kernels(
        train_descriptors, test_descriptors, labels, rows, is_linear
    )
    labels, cameras = labels[rows], cameras[rows]
    is_cross_camera = cameras[:, None] != cameras
    labelled_graph = 1.0 * (is_cross_camera & (labels[:, None] == labels) & (labels >= 0))

    def fit_projection(graph):
        degrees = np.diag(graph.sum(axis=1))
        return solve_eigenproblem(
            kernel @ degrees @ kernel, kernel @ compute_laplacian(graph) @ kernel, labels
        )

    projection = fit_projection(labelled_graph)
    for _ in range(round_count):
        embeddings = kernel @ projection
        embeddings -= embeddings.mean(axis=0)
        for camera in set(cameras):
            embeddings[cameras == camera] -= embeddings[cameras == camera].sum(0) / (
                np.sum(cameras == camera) + 5
            )
        is_allowed = is_cross_camera & np.outer(labels < 0, labels < 0)
        cosines = np.where(is_allowed, 1 - cdist(embeddings, embeddings, "cosine"), -2)
        knn_mask = build_knn_mask(cosines, k) & (cosines > 0.3)
        projection = fit_projection(
            labelled_graph
            + eta * (knn_mask | knn_mask.T if rule == "or" else knn_mask & knn_mask.T)
        )
    return cdist(test_kernel @ projection, test_kernel @ projection, "sqeuclidean")


def run_mksda(train_descriptors, test_descriptors, labels):
    kernel, test_kernel = compute_kernels(train_descriptors, test_descriptors, labels, slice(None))
    knn_mask = build_knn_mask(kernel - 2 * np.eye(len(kernel)), 2)
    centring_matrix = np.eye(len(kernel)) - 1 / len(kernel)
    centred_kernel = centring_matrix @ kernel @ centring_matrix
    test_kernel = (test_kernel - kernel.mean(axis=0)) @ centring_matrix
    is_same_identity = (labels[:, None] == labels) & (labels >= 0)
    between_class_graph = is_same_identity / np.maximum(is_same_identity.sum(axis=1), 1)
    penalty = np.diag(labels >= 0) + 0.1 * compute_laplacian(1.0 * (knn_mask | knn_mask.T))
    embeddings = test_kernel @ solve_eigenproblem(
        centred_kernel @ between_class_graph @ centred_kernel,
        centred_kernel @ penalty @ centred_kernel,
        labels,
    )
    return cdist(embeddings, embeddings, "sqeuclidean")


def run_xqda(train_descriptors, test_descriptors, labels, cameras):
    train_values, test_values = (
        np.hstack(matrices)
        for matrices in zip(
            *map(normalise_parts, train_descriptors, test_descriptors, strict=True), strict=True
        )
    )
    differences = {True: [], False: []}
    for i, j in itertools.combinations(np.flatnonzero(labels >= 0), 2):
        if cameras[i] != cameras[j]:
            differences[labels[i] == labels[j]].append(
                np.outer(train_values[i] - train_values[j], train_values[i] - train_values[j])
            )
    intra_covariance = np.mean(differences[True], axis=0) + 0.001 * np.eye(train_values.shape[1])
    extra_covariance = np.mean(differences[False], axis=0)
    vectors, values, _ = linalg.svd(linalg.inv(intra_covariance) @ extra_covariance)
    subspace = vectors[:, values > 1]
    metric = linalg.inv(subspace.T @ intra_covariance @ subspace) - linalg.inv(
        subspace.T @ extra_covariance @ subspace
    )
    pair_differences = (test_values[:, None] - test_values) @ subspace
    return np.einsum("abi,ij,abj->ab", pair_differences, metric, pair_differences)
