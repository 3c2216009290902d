"""Bounded thread pools that decode and embed images, batching those of concurrent requests."""

import contextvars
import itertools
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from app.errors import InvalidError, RequestError
from app.images.decode_slots import DecodeMode, LargeImageDeferredError, use_decode_mode
from app.observability import metrics
from models.arrays import Floats, Pixels
from models.cpu_count import CPU_COUNT
from models.extractors.base import Extractor

# An extractor's `embed` or `describe`, with the extractor that prepares its input.
Method = tuple[Extractor, Callable[[Pixels], Floats]]
Outputs = dict[Method, Floats]
# Returns an image's pixels and a payload for the caller. It is called twice for a large image.
type Decode[Payload] = Callable[[], tuple[Image.Image, Payload]]

_URGENT, _BULK, _STOP = range(3)
_BATCH_SIZE = 4


@dataclass(frozen=True)
class EmbeddingResult[Payload]:
    payload: Payload
    outputs: Outputs


@dataclass(frozen=True)
class _Task:
    decode: Decode[Any]
    methods: Collection[Method]
    priority: int
    future: Future[EmbeddingResult[Any]] = field(default_factory=Future)
    submitted_at: float = field(default_factory=time.perf_counter)
    # Propagates the request id to log records emitted while decoding.
    context: contextvars.Context = field(default_factory=contextvars.copy_context)


@dataclass(frozen=True)
class _PreparedTask:
    future: Future[EmbeddingResult[Any]]
    inputs: dict[Method, Pixels]
    result: EmbeddingResult[Any]


class _ThreadPool:
    """Calls `run_batch` with up to `batch_size` queued tasks of the highest priority."""

    def __init__(
        self, run_batch: Callable[[list[_Task]], None], *, thread_count: int, batch_size: int
    ) -> None:
        self._run_batch = run_batch
        self._batch_size = batch_size
        self._queue: queue.PriorityQueue[tuple[int, int, _Task | None]] = queue.PriorityQueue()
        self._sequence = itertools.count()
        self._dequeue_lock = threading.Lock()
        self._threads = [
            threading.Thread(target=self._run_worker, daemon=True) for _ in range(thread_count)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def queue_length(self) -> int:
        return self._queue.qsize()

    def enqueue_task(self, task: _Task) -> None:
        self._queue.put((task.priority, next(self._sequence), task))

    def close(self) -> None:
        """Return once the queue is drained and the threads have exited."""
        for _ in self._threads:
            self._queue.put((_STOP, next(self._sequence), None))
        for thread in self._threads:
            thread.join()

    def _dequeue_batch(self) -> list[_Task]:
        """Return a full batch if one is queued, otherwise one task, or an empty list to stop."""
        with self._dequeue_lock:
            entries = [self._queue.get()]
            priority = entries[0][0]
            if priority != _STOP and self._queue.qsize() >= self._batch_size - 1:
                for entry in [self._queue.get() for _ in range(self._batch_size - 1)]:
                    if entry[0] == priority:
                        entries.append(entry)
                    else:
                        self._queue.put(entry)
        return [task for _, _, task in entries if task]

    def _run_worker(self) -> None:
        while tasks := self._dequeue_batch():
            try:
                self._run_batch(tasks)
            except Exception as error:
                for task in tasks:
                    if not task.future.done():
                        task.future.set_exception(error)
            del tasks


class Embedder:
    """Decodes and embeds images. Large images use separate pools, so they block no search."""

    def __init__(self) -> None:
        self._submit_lock = threading.Lock()
        self._is_closed = False
        # Two threads per core, so that one decodes while the other's batch is in the network.
        self._small_pool = _ThreadPool(
            self._run_small_batch, thread_count=2 * CPU_COUNT, batch_size=_BATCH_SIZE
        )
        self._large_pools = {
            priority: _ThreadPool(self._run_large_batch, thread_count=CPU_COUNT, batch_size=1)
            for priority in (_URGENT, _BULK)
        }
        self._pools = [self._small_pool, *self._large_pools.values()]

    @property
    def queue_depth(self) -> int:
        return sum(pool.queue_length for pool in self._pools)

    def submit[Payload](
        self, decodes: Sequence[Decode[Payload]], methods: Collection[Method], *, urgent: bool
    ) -> list[Future[EmbeddingResult[Payload]]]:
        """Return a future of each image's outputs. `urgent` tasks run before all others."""
        tasks = [_Task(decode, methods, _URGENT if urgent else _BULK) for decode in decodes]
        with self._submit_lock:
            if self._is_closed:
                raise CancelledError
            for task in tasks:
                self._small_pool.enqueue_task(task)
        return [task.future for task in tasks]

    def submit_without_embedding[Payload](
        self, functions: Sequence[Callable[[], Payload]], *, urgent: bool
    ) -> list[Future[EmbeddingResult[Payload]]]:
        """Run decoding `functions` in the same pools. Each return value becomes the `payload`."""
        decodes = [partial(_call_without_pixels, function) for function in functions]
        return self.submit(decodes, (), urgent=urgent)

    def close(self) -> None:
        """Cancel the queued tasks, so that no request blocks shutdown by waiting for one."""
        with self._submit_lock:
            self._is_closed = True
        for pool in self._pools:  # The small pool is first, since it enqueues to the others.
            pool.close()

    def _run_small_batch(self, tasks: list[_Task]) -> None:
        _embed_batch([self._prepare_task(task, "small_only") for task in tasks])

    def _run_large_batch(self, tasks: list[_Task]) -> None:
        mode: DecodeMode = "urgent" if tasks[0].priority == _URGENT else "bulk"
        _embed_batch([self._prepare_task(task, mode) for task in tasks])

    def _prepare_task(self, task: _Task, mode: DecodeMode) -> _PreparedTask | None:
        """Decode and preprocess the image. Return None if `task` failed or was deferred."""
        started_at = time.perf_counter()
        try:
            if self._is_closed:
                raise CancelledError
            pixels, payload = task.context.run(_decode_image, task.decode, mode)
            inputs = {method: method[0].prepare(pixels) for method in task.methods}
        except LargeImageDeferredError:
            self._large_pools[task.priority].enqueue_task(task)
            return None
        except Exception as error:
            if isinstance(error, RequestError):
                error = type(error)(*error.args)  # Its traceback would keep the pixels in memory.
            task.future.set_exception(error)
            prepared_task = None
        else:
            prepared_task = _PreparedTask(task.future, inputs, EmbeddingResult(payload, {}))
        metrics.QUEUE_WAIT.observe(started_at - task.submitted_at)
        metrics.DECODE.observe(time.perf_counter() - started_at)
        return prepared_task


def _call_without_pixels[Payload](function: Callable[[], Payload]) -> tuple[Image.Image, Payload]:
    return Image.Image(), function()


def _decode_image[Payload](
    decode: Decode[Payload], mode: DecodeMode
) -> tuple[Image.Image, Payload]:
    with use_decode_mode(mode):
        return decode()


def _run_method(method: Method, tasks: list[_PreparedTask]) -> None:
    """Store each task's output. A failed batch is retried task by task, to isolate the error."""
    try:
        with metrics.EMBED.time():
            outputs = method[1](np.stack([task.inputs[method] for task in tasks]))
        for task, output in zip(tasks, outputs, strict=True):
            task.result.outputs[method] = output
    except Exception as error:
        if len(tasks) > 1:
            for task in tasks:
                _run_method(method, [task])
        elif not tasks[0].future.done():
            tasks[0].future.set_exception(error)


def _embed_batch(prepared_tasks: list[_PreparedTask | None]) -> None:
    tasks = [task for task in prepared_tasks if task]
    tasks_by_method: dict[Method, list[_PreparedTask]] = defaultdict(list)
    for task in tasks:
        for method in task.inputs:
            tasks_by_method[method].append(task)
    for method, method_tasks in tasks_by_method.items():
        _run_method(method, method_tasks)
    for task in tasks:
        if task.future.done():
            continue
        if all(np.isfinite(output).all() for output in task.result.outputs.values()):
            task.future.set_result(task.result)
        else:
            error = InvalidError("the model returned a non-finite vector for this image")
            task.future.set_exception(error)
