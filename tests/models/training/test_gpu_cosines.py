from functools import partial

import numpy as np

from models.learning.examples import Descriptor
from models.learning.mkssl.estimator import Mkssl
from models.training.gpu_cosines import compute_cosines_on_device
from models.training.hardware import Hardware
from tests.models.training.synthetic_tasks import on_each_device


@on_each_device
def test_mkssl_learns_the_same_metric_from_cosines_computed_by_pytorch(device):
    rng, identities = np.random.default_rng(0), np.arange(1200) // 2
    values = rng.normal(size=(600, 48))[identities] + 0.5 * rng.normal(size=(1200, 48))
    descriptor = Descriptor(values.astype(np.float16), (16, 32))
    cpu_estimator, device_estimator = Mkssl(landmarks=64, rounds=0), Mkssl(landmarks=64, rounds=0)
    calls = []
    compute_cosines = partial(compute_cosines_on_device, Hardware.detect(device).device)
    device_estimator.cosine_function = lambda *args: calls.append(args) or compute_cosines(*args)
    expected, actual = (
        estimator.fit(descriptor, identities, cameras=np.arange(1200) % 2).transform(descriptor)
        for estimator in (cpu_estimator, device_estimator)
    )
    assert len(calls) == 1
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-3)
