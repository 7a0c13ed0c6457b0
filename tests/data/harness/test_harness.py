"""What the runner changes in PyTorch's harness, seen from inside a worker in a 3 GiB cgroup."""

import gc
import inspect
import itertools
import random
import subprocess
import sys
import traceback
import types
import weakref
from collections import OrderedDict
from unittest import mock

import psutil
import torch
from torch.testing._internal import common_utils
from torch.utils._python_dispatch import TorchDispatchMode

CHANGES = [
    *[torch.clone] * 6,
    *[torch.Tensor.to_sparse_csr, torch.Tensor.to_sparse] * 3,
    *(torch.Tensor.to_sparse_csc, torch.Tensor.t, torch.Tensor.conj, torch.Tensor.tolist),
    *(torch.Tensor.numpy, torch.Tensor.size, torch.Tensor.float, torch.nn.Parameter, torch.zeros_like),
    lambda tensor: tensor.to_sparse_bsr(1),
    lambda tensor: tensor.to_sparse(1),
    lambda tensor: (tensor * 0).to_sparse_csr(),
    lambda tensor: torch.sparse_coo_tensor([[0, 0], [1, 1]], tensor[0], (2, 2)),
    lambda tensor: torch.sparse_coo_tensor([[0, 1], [0, 1]], tensor[0], (2, 3)),
    lambda tensor: {"weight": tensor, "step": 1},
    lambda tensor: OrderedDict(step=1, weight=tensor.to_sparse()),
    lambda tensor: {"bias": tensor, "step": 1},
    lambda tensor: tensor.t().contiguous().t(),
    lambda tensor: tensor + 1e-7,
    lambda tensor: tensor[:1],
    lambda tensor: tensor / 0,
    lambda tensor: tensor.to("meta"),
    lambda tensor: tensor.refine_names("a", "b"),
    lambda tensor: tensor[0, 0].item(),
    lambda tensor: (tensor, [tensor.dtype, None, "text"]),
]
OPTIONS = [
    *[{}] * 6,
    *({"exact_stride": True}, {"exact_layout": True}, {"exact_dtype": False}, {"equal_nan": False}),
    *({"atol": 0, "rtol": 0}, {"atol": 1}, {"atol": -1, "rtol": 0}),
    *({"exact_is_coalesced": True}, {"msg": "why"}, {"misspelt": True}),
]


class Knot:
    def __init__(self):
        self.itself = self


KNOTS = [Knot()]


def random_value(chance, tensor, change):
    try:
        return (change if chance.random() < 0.7 else chance.choice(CHANGES))(tensor)
    except RuntimeError:  # not for this dtype
        return tensor


def describe(tensor):
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset(), tensor._base is None, tensor.tolist()


class TestComparisons(common_utils.TestCase):
    def answer(self, method, *values, **options):
        try:
            return method(self, *values, **options)
        except Exception as error:
            return type(error), str(error)

    def test_every_answer_is_pytorchs_own(self):
        chance, answers = random.Random(0), []
        ours = common_utils.TestCase.assertEqual
        for _ in range(4000):
            dtype = chance.choice([torch.float32, torch.float64, torch.int64, torch.complex64, torch.bool])
            tensor = torch.tensor([[chance.choice([0, 1, 1, 2]) for _ in range(2)] for _ in range(2)]).to(dtype)
            change, options = chance.choice(CHANGES), chance.choice(OPTIONS)
            other = tensor.clone() if chance.random() < 0.8 else tensor.flip(chance.randrange(2))
            values = [random_value(chance, each, change) for each in (tensor, other)]
            answers.append(self.answer(ours, *values, **options))
            assert answers[-1] == self.answer(ours.__wrapped__, *values, **options), (values, options)
        assert 1000 < answers.count(None) < 3000

    def test_identical_values_are_accepted_at_once(self):
        tensor = torch.eye(3)
        with mock.patch.object(torch, "isclose", side_effect=AssertionError):
            self.assertEqual([tensor, tensor.to_sparse_csr()], (tensor.clone(), tensor.to_sparse_csr()))
            self.assertEqual({"a": tensor.to_sparse()}, {"a": tensor.to_sparse()}, "why", atol=0, rtol=0)
            self.assertEqual(x=tensor.to_sparse_csc(), y=tensor)

    def test_what_pytorch_cannot_compare_is_not_accepted(self):
        base = torch.ones(2, requires_grad=True).clone()
        stale = base.unbind()[0]
        base.mul_(1)
        for tensor in (stale, torch.ones([1] * 65)):
            self.assertRaises(RuntimeError, self.assertEqual, tensor, tensor)
        self.assertRaises(AttributeError, common_utils.TestCase.assertEqual, object(), 1, 1)
        unset = types.SimpleNamespace(rel_tol=0, precision=None)
        self.assertRaises(RuntimeError, common_utils.TestCase.assertEqual, unset, 1, 1)

    def test_a_hook_sees_the_tensors_that_were_always_saved(self):
        tensor, counts = torch.ones(2, requires_grad=True), []
        with mock.patch.object(torch, "isclose", side_effect=AssertionError):
            self.assertEqual(tensor, tensor * 1)
        for method in (common_utils.TestCase.assertEqual, common_utils.TestCase.assertEqual.__wrapped__):
            pack = mock.Mock()
            with torch.autograd.graph.saved_tensors_hooks(pack, pack):
                method(self, tensor, tensor)
            counts.append(pack.call_count)
        assert counts[0] == counts[1] > 0
        with torch.autograd.graph.disable_saved_tensors_hooks("why"):
            self.assertEqual(tensor, tensor)
            assert not torch._C._autograd._saved_tensors_hooks_is_enabled()

    def test_a_mode_sees_the_operators_that_it_always_saw(self):
        seen = []

        class Spy(TorchDispatchMode):
            def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
                seen.append(function)
                return function(*arguments, **keywords or {})

        with Spy():
            self.assertEqual(torch.ones(2), torch.ones(2))
        assert torch.ops.aten.all.default in seen and torch.ops.aten.equal.default not in seen


class TestSamples(common_utils.TestCase):
    def samples(self, method, layout, dtype):
        """Each is spoilt once it has been seen, as by a test of an in-place operator."""
        seen = []
        for tensors, options in method(self, layout, dtype=dtype, output_tensor=False):
            seen.append((list(map(describe, tensors)), options))
            for tensor in tensors:
                tensor.add_(1)
        return seen

    def test_they_are_pytorchs_own_at_every_call(self):
        ours, scope = common_utils.TestCase.generate_simple_inputs, {"torch": torch}
        exec("if True:\n" + inspect.getsource(ours), scope)
        layouts = [getattr(torch, f"sparse_{name}") for name in ("coo", "csr", "csc", "bsr", "bsc")]
        for layout, dtype in itertools.product([torch.strided, *layouts], [torch.int64, torch.float32, torch.int64]):
            expected = self.samples(scope["generate_simple_inputs"], layout, dtype)
            assert len(expected) > 20
            assert self.samples(ours, layout, dtype) == expected

    def test_a_pattern_is_worked_out_once(self):
        list(self.generate_simple_inputs(torch.sparse_csr))
        with mock.patch.object(torch, "arange", side_effect=AssertionError):
            assert list(self.generate_simple_inputs(torch.sparse_csr))
            with self.assertRaises(AssertionError), torch.device("cpu"):  # which is a mode
                list(self.generate_simple_inputs(torch.sparse_csr))


class TestTheRest(common_utils.TestCase):
    def test_finds_its_function_without_reading_sources(self):
        with mock.patch.object(inspect, "stack", side_effect=AssertionError):
            self.assertEqual(common_utils.extract_test_fn().__name__, self._testMethodName)

    def test_a_deferred_call_still_knows_where_it_came_from(self):
        expected, _ = traceback.format_stack(), torch.cuda._lazy_call(print)
        stack = torch.cuda._queued_calls.pop()[1]
        self.assertNotIsInstance(stack, list)
        self.assertEqual([entry.split("\n")[:2] for entry in stack][:-1], [entry.split("\n")[:2] for entry in expected])

    def test_garbage_is_collected_as_often_as_ever(self):
        watch = weakref.ref(Knot())
        filler = [[] for _ in range(50_000)]
        assert filler and watch() is None

    def test_the_collector_knows_what_the_file_made(self):
        assert any(holder is KNOTS for holder in gc.get_referrers(KNOTS[0]))
        watch = weakref.ref(KNOTS.pop())
        gc.collect()
        assert watch() is None

    def test_children_see_the_jobs_memory_too(self):
        program = "import psutil; print(psutil.virtual_memory().total)"
        seen = subprocess.check_output([sys.executable, "-c", program])
        self.assertEqual([int(seen), psutil.virtual_memory().total], [3 << 30] * 2)


class TestLast(common_utils.TestCase):
    def test_the_shortcuts_are_left_before_anything_is_compiled(self):
        own, held = common_utils.TestCase.assertEqual.__wrapped__, self.assertEqual
        torch.compile(torch.sin, backend="eager")
        assert common_utils.TestCase.assertEqual is own and held.__code__ is own.__code__
        held(torch.ones(1), torch.ones(1))
        assert "_remembered" not in self.generate_simple_inputs.__globals__


if __name__ == "__main__":
    common_utils.run_tests()
