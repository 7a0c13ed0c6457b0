"""Tells when a shortcut cannot be noticed: the tensors are plain, and nothing watches the operators."""

from __future__ import annotations

import functools
import operator
from typing import Any


class Plainness:
    """To be made in the fork server, where nothing watches yet and no operator may run, not even to make a tensor."""

    def __init__(self, torch: Any) -> None:
        self._keys = torch._C._dispatch_keys
        self._included_keys = torch._C._dispatch_tls_local_include_set
        self._usually_included = self._included_keys().raw_repr()
        self._has_function_mode = torch._C._is_torch_function_mode_enabled
        self._is_profiling = torch._C._autograd._profiler_enabled
        self._hooks_are_allowed = torch._C._autograd._saved_tensors_hooks_is_enabled
        self._forbid_hooks = torch._C._autograd._saved_tensors_hooks_disable
        self._allow_hooks = torch._C._autograd._saved_tensors_hooks_enable
        # A tensor's dispatch keys show all that makes it special: its device, names, a lazy conjugate, a wrapper.
        self._plain_keys = {_keys_of(torch, backend) for backend in ("CPU", "SparseCPU", "SparseCsrCPU")}

    def holds(self, *tensors: Any) -> bool:
        """Whether no mode, transform, tracer or profiler is on, and these are ordinary tensors on the CPU."""
        if self._included_keys().raw_repr() != self._usually_included:
            return False
        if self._has_function_mode() or self._is_profiling():
            return False
        for tensor in tensors:  # noqa: SIM110 (a generator would double the cost)
            if self._keys(tensor).raw_repr() not in self._plain_keys:
                return False
        return True

    def records_quietly(self, one: Any, other: Any) -> bool:
        """Whether autograd would record an operator on these without calling a hook or refusing a stale view."""
        allowed = self._hooks_are_allowed()
        try:
            if allowed:
                self._forbid_hooks("")  # raises if any are set, and there is no other way to ask
            _ = one.grad_fn, other.grad_fn
        except RuntimeError:
            return False
        finally:
            if allowed:
                self._allow_hooks()
        return True


def _keys_of(torch: Any, backend: str) -> int:
    names = (backend, "ADInplaceOrView", "AutogradCPU", "AutocastCPU")
    sets = (torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name)) for name in names)
    return int(functools.reduce(operator.or_, sets).raw_repr())
