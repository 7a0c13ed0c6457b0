"""Shortcuts through PyTorch's harness, for forked workers only: a retry is never forked, and takes none."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .equality import accepting_identical_values
from .imports import when_imported
from .pytorch import COMMON_UTILS
from .samples import remembering_patterns

_METHODS: dict[str, Callable[[Any, Any], Any]] = {
    "assertEqual": accepting_identical_values,
    "generate_simple_inputs": remembering_patterns,
}


def take() -> None:
    case = getattr(sys.modules.get(COMMON_UTILS), "TestCase", None)
    if case is None:
        return
    replaced = {}
    for name, shorten in _METHODS.items():
        with suppress(AttributeError, OSError):  # a release that is built otherwise, or has no source, keeps its pace
            own = getattr(case, name)
            if own.__closure__:
                continue
            replaced[name] = own, shorten(own, sys.modules["torch"])
            setattr(case, name, replaced[name][1])

    def leave() -> None:
        for name, (own, ours) in replaced.items():
            # A test may hold on to the shortcut, as in `check = self.assertEqual`.
            ours.__code__, ours.__defaults__, ours.__kwdefaults__ = own.__code__, own.__defaults__, own.__kwdefaults__
            if getattr(case, name) is ours:
                setattr(case, name, own)

    when_imported("torch._dynamo.eval_frame", lambda eval_frame: _before_first_compilation(eval_frame, leave))


def _before_first_compilation(eval_frame: Any, leave: Callable[[], None]) -> None:
    """Dynamo would trace into a shortcut, and tests count its frames and graph breaks."""
    context = getattr(eval_frame, "OptimizeContext", None)
    if context is None:
        leave()
        return
    initialize = context.__init__

    def once(*arguments: Any, **keywords: Any) -> None:
        context.__init__ = initialize
        leave()
        initialize(*arguments, **keywords)

    context.__init__ = once
