"""Replay a function as a CUDA graph, to avoid the launch overhead of each kernel."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

EAGER_CALLS = 2  # warm-up calls, in which libraries select kernels and allocate memory


class GraphedFunction[Result]:
    """Wraps a tensor function that never synchronises. For CPU tensors, it is called directly.

    The next call with the same argument shapes overwrites the tensors in a result.
    """

    def __init__(self, function: Callable[..., Result]) -> None:
        self.function = function
        self._call_counts: Counter[tuple[torch.Size, ...]] = Counter()
        self._graphs: dict[
            tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, list[Tensor], Result]
        ] = {}

    def __call__(self, *arguments: Tensor) -> Result:
        shapes = tuple(argument.shape for argument in arguments)
        self._call_counts[shapes] += 1
        if not arguments[0].is_cuda or self._call_counts[shapes] <= EAGER_CALLS:
            return self.function(*arguments)
        if shapes not in self._graphs:
            graph = torch.cuda.CUDAGraph()
            static_inputs = [argument.clone() for argument in arguments]
            # thread_local: other threads keep loading batches during the capture.
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                result = self.function(*static_inputs)
            self._graphs[shapes] = graph, static_inputs, result
        graph, static_inputs, result = self._graphs[shapes]
        for static_input, argument in zip(static_inputs, arguments, strict=True):
            static_input.copy_(argument)
        graph.replay()
        return result
