"""Lets `assertEqual` accept identical values at once. The profiler gives it over a quarter of many suites' time.

This can only say yes, and only for plain values that are exactly equal, which every tolerance accepts. Anything
else, and so every failure, goes to PyTorch's own comparison.
"""

from __future__ import annotations

import functools
import types
from collections import OrderedDict
from typing import Any

from .plainness import Plainness

# Identical values pass whichever way these are set.
_HARMLESS_OPTIONS = {"msg", "atol", "rtol", "equal_nan", "exact_dtype", "exact_device", "exact_layout"}
_NUMBERS = (int, float)
_MOST_DIMENSIONS = 32  # well short of the 64 beyond which PyTorch's comparison raises


def accepting_identical_values(assert_equal: types.FunctionType, torch: Any) -> types.FunctionType:
    """The result has PyTorch's globals and no closure, so that it can be given PyTorch's code again."""
    shortcut = types.FunctionType(assertEqual.__code__, assert_equal.__globals__)
    shortcut.__kwdefaults__ = {"_shortcut": (_Judge(torch).accepts, assert_equal)}
    functools.update_wrapper(shortcut, assert_equal)
    return shortcut


def assertEqual(self: Any, x: Any, y: Any, *message: Any, _shortcut: Any, **options: Any) -> None:
    __tracebackhide__ = True
    accepts, assert_equal = _shortcut
    if not accepts(self, x, y, message, options):
        assert_equal(self, x, y, *message, **options)


def _are_ordinary(message: tuple[Any, ...], options: dict[str, Any]) -> bool:
    if len(message) + ("msg" in options) > 1 or not options.keys() <= _HARMLESS_OPTIONS:
        return False
    tolerances: list[Any] = [options.get("rtol"), options.get("atol")]
    if all(value is None for value in tolerances):
        return True
    return all(type(value) in _NUMBERS and value >= 0 for value in tolerances)


class _Judge:
    def __init__(self, torch: Any) -> None:
        self._equal = torch.equal
        self._plainness = Plainness(torch)
        self._atoms = {bool, int, float, str, type(None), torch.dtype, torch.layout, torch.device}
        self._sequences = {tuple, list, torch.Size}
        self._mappings = {dict, OrderedDict}
        self._tensors = {torch.Tensor, torch.nn.Parameter}
        names = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
        self._dtypes = {getattr(torch, name) for name in names.split()}
        self._strided = torch.strided
        by_rows = (torch.Tensor.crow_indices, torch.Tensor.col_indices, torch.Tensor.values)
        by_columns = (torch.Tensor.ccol_indices, torch.Tensor.row_indices, torch.Tensor.values)
        self._parts = {
            torch.sparse_coo: (torch.Tensor._indices, torch.Tensor._values),
            **dict.fromkeys((torch.sparse_csr, torch.sparse_bsr), by_rows),
            **dict.fromkeys((torch.sparse_csc, torch.sparse_bsc), by_columns),
        }

    def accepts(self, case: Any, actual: Any, expected: Any, message: tuple[Any, ...], options: dict[str, Any]) -> bool:
        if (message or options) and not _are_ordinary(message, options):
            return False
        try:
            # A device's test case has these only in the thread that set them.
            if type(case.rel_tol) not in _NUMBERS or type(case.precision) not in _NUMBERS:
                return False
            return self.identical(actual, expected, not options.get("exact_layout"))
        except Exception:  # PyTorch's comparison will meet it too, and word it
            return False

    def identical(self, actual: Any, expected: Any, any_layout: bool) -> bool:
        kind, other = type(actual), type(expected)
        if kind is other and kind in self._atoms:
            return bool(actual == expected)
        if kind in self._tensors:
            return other in self._tensors and self._identical_tensors(actual, expected, any_layout)
        if kind in self._sequences and other in self._sequences and len(actual) == len(expected):
            return all(self.identical(one, two, any_layout) for one, two in zip(actual, expected))
        if kind in self._mappings and other in self._mappings and actual.keys() == expected.keys():
            return all(self.identical(actual[key], expected[key], any_layout) for key in actual)
        return False

    def _identical_tensors(self, actual: Any, expected: Any, any_layout: bool) -> bool:
        if not self._plainness.holds(actual, expected):
            return False
        if actual.dtype is not expected.dtype or actual.dtype not in self._dtypes:
            return False
        if actual.ndim > _MOST_DIMENSIONS:
            return False
        if (actual.requires_grad or expected.requires_grad) and not self._plainness.records_quietly(actual, expected):
            return False
        layout, other = actual.layout, expected.layout
        if layout is other is self._strided:
            return bool(self._equal(actual, expected))
        if actual.shape != expected.shape:
            return False
        if layout is other:
            return all(self._equal(part(actual), part(expected)) for part in self._parts[layout])
        return any_layout and self._equal(self._dense(actual), self._dense(expected))

    def _dense(self, tensor: Any) -> Any:
        return tensor if tensor.layout is self._strided else tensor.to_dense()
