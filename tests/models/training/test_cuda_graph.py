"""Checks on the CPU that every training step can be captured and replayed as a CUDA graph."""

from collections import defaultdict
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from models.training.cuda_graph import GraphedStep
from models.training.self_train import SelfTrain
from models.training.spa.method import Spa
from tests.models.training.synthetic_tasks import build_task, force_frozen_fraction

# These read a device's memory on the host, or copy from the host.
SYNCHRONIZING_OPERATORS = {"_local_scalar_dense", "nonzero", "lift_fresh", "masked_select", "equal"}


class OperatorTrace(TorchDispatchMode):
    """Records each operator with its tensors' shapes and its other arguments."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "aten":
            arguments = tree_map_only(torch.Tensor, lambda x: (x.shape, x.dtype), (args, kwargs))
            self.calls.append((operator.overloadpacket.__name__, repr(arguments)))
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("method", "step_function_count"),
    [
        (SelfTrain(max_epochs=2, clusterings=1), 2),
        (Spa(gan_steps=20, source_steps=4, iterations=1, max_epochs=6), 5),
    ],
    ids=["self-train", "spa"],
)
@pytest.mark.parametrize("frozen_fraction", [0, 1])
def test_steps_repeat_the_same_operators_and_never_synchronize(
    tmp_path, monkeypatch, method, step_function_count, frozen_fraction
):
    force_frozen_fraction(monkeypatch, frozen_fraction)
    traces, call_step = defaultdict(list), GraphedStep.__call__

    def trace_step(step, *inputs):
        with OperatorTrace() as trace:
            losses = call_step(step, *inputs)
        traces[step].append(trace.calls)
        return losses

    monkeypatch.setattr(GraphedStep, "__call__", trace_step)
    task, _ = build_task(tmp_path, "timm", 12, 2, is_labelled=True, device="cpu")
    method.fit(replace(task, source=task.images, student=task.initial_network))
    assert len(traces) == step_function_count
    for _, _, captured_calls, *replayed_traces in traces.values():
        assert not SYNCHRONIZING_OPERATORS & {name for name, _ in captured_calls}
        masked_reads = [
            call for call in captured_calls if call[0] == "index" and "torch.bool" in call[1]
        ]
        assert not masked_reads
        assert replayed_traces
        assert all(calls == captured_calls for calls in replayed_traces)
