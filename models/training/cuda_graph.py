"""Replays a training step as a CUDA graph, which removes the cost of launching its kernels."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

# Takes tensors of fixed shapes, never reads a value on the host, and returns named scalar losses.
StepFunction = Callable[..., dict[str, Tensor]]

# These allocate the optimizer's state and the libraries' workspaces, which capture cannot.
_EAGER_STEP_COUNT = 2
# The schedule reads the host's clock, so the host must not run far ahead of the device.
_MAX_QUEUED_STEPS = 8


@cache
def _get_capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()  # type: ignore[no-untyped-call]


class GraphedStep:
    """Calls `function` directly on the CPU, and through a CUDA graph on a GPU.

    A graph holds the addresses of the tensors that `function` uses. Create a new `GraphedStep`
    after replacing any of them.
    """

    def __init__(self, function: StepFunction) -> None:
        self._function = function
        self._shapes: list[torch.Size] = []
        self._call_count = 0
        self._events: deque[torch.cuda.Event] = deque()

    def __call__(self, *inputs: Tensor) -> dict[str, Tensor]:
        if not inputs[0].is_cuda:
            return self._function(*inputs)
        if (shapes := [tensor.shape for tensor in inputs]) != self._shapes:
            self._shapes, self._call_count = shapes, 0
        self._call_count += 1
        if self._call_count <= _EAGER_STEP_COUNT:
            return self._run_eagerly(inputs)
        if self._call_count == _EAGER_STEP_COUNT + 1:
            self._capture_graph(inputs)
        return self._replay_graph(inputs)

    def _run_eagerly(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        stream = _get_capture_stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            losses = self._function(*inputs)
        stream.synchronize()
        return losses

    def _capture_graph(self, inputs: Sequence[Tensor]) -> None:
        self._inputs = [tensor.clone() for tensor in inputs]
        self._graph = torch.cuda.CUDAGraph()
        stream = _get_capture_stream()
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._losses = self._function(*self._inputs)

    def _replay_graph(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        if len(self._events) >= _MAX_QUEUED_STEPS:
            self._events.popleft().synchronize()
        for static_input, tensor in zip(self._inputs, inputs, strict=True):
            static_input.copy_(tensor)
        self._graph.replay()
        self._events.append(torch.cuda.current_stream().record_event())
        return {name: loss.clone() for name, loss in self._losses.items()}
