"""Builds the harness's fixed sparse patterns once, not once for every test.

`TestCase.generate_simple_inputs` feeds most tests of sparse tensors. At every call two functions inside it work out
the same few integer patterns, element by element. They keep their own code, and get a memory.
"""

from __future__ import annotations

import ast
import hashlib
import inspect
import types
from collections.abc import Callable
from typing import Any

from .plainness import Plainness

_PURE = ("get_batch_sparse_data", "generate_values")
# That they are pure, and share no result, is a fact about the text that 2.7.1 and 2.9.1 have. Any other is left alone.
_KNOWN_TEXT = "65e1a816f57b5db0"
_MOST_RESULTS = 1000


def remembering_patterns(method: types.FunctionType, torch: Any) -> types.FunctionType:
    lines, first = inspect.getsourcelines(method)
    uncommented = "\n".join(line.partition("#")[0].rstrip() for line in lines)
    if not hashlib.sha256(uncommented.encode()).hexdigest().startswith(_KNOWN_TEXT):
        return method
    source = ast.parse("\n" * (first - 2) + "if True:\n" + "".join(lines))  # tracebacks keep their line numbers
    for node in ast.walk(source):
        if isinstance(node, ast.FunctionDef) and node.name in _PURE:
            node.decorator_list.append(ast.copy_location(ast.Name("_remembered", ast.Load()), node))
    scope = {**method.__globals__, "_remembered": _Memory(torch).remembered}
    exec(compile(source, method.__code__.co_filename, "exec", dont_inherit=True), scope)
    rebuilt: types.FunctionType = scope[method.__name__]
    return rebuilt


class _Memory:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._plainness = Plainness(torch)
        self._results: dict[object, Any] = {}
        self._busy = False

    def remembered(self, function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def recall(tensor: Any, sizes: Any) -> Any:
            # With no sizes the answer is the tensor itself. A call from within is part of a result being made.
            if self._busy or not sizes or not self._is_plain(tensor):
                return function(tensor, sizes)
            key = (function.__name__, tensor.shape, tuple(tensor.flatten().tolist()), tuple(sizes))
            if key not in self._results:
                if len(self._results) >= _MOST_RESULTS:
                    return function(tensor, sizes)
                self._busy = True
                try:
                    self._results[key] = function(tensor, sizes)
                finally:
                    self._busy = False
            result = self._results[key]
            if isinstance(result, dict):
                return {layout: tuple(map(self._copy, tensors)) for layout, tensors in result.items()}
            return self._copy(result)

        return recall

    def _is_plain(self, tensor: Any) -> bool:
        return type(tensor) is self._torch.Tensor and self._plainness.holds(tensor)

    def _copy(self, tensor: Any) -> Any:
        """Tests write into their inputs, and some are about strides and offsets."""
        if tensor._base is None:
            return tensor.clone()
        whole = tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)
        return whole.clone().as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
