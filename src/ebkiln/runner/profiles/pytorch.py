"""The profiles of PyTorch's tests and of trees that use it. The half that runs in workers is worker/pytorch/."""

from __future__ import annotations

import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from ebkiln.errors import InputError
from ebkiln.host.gpus import Gpu
from ebkiln.pytorch_timings import RANKS, Platform, is_distributed, slow_test_seconds, suite_seconds
from ebkiln.results.model import SuiteKey
from ebkiln.runner.discovery.tree import TestTree
from ebkiln.runner.pool import WorkerPool
from ebkiln.runner.ports import fixed_ports
from ebkiln.runner.profiles.base import Profile, SuiteList, SuiteSpec
from ebkiln.runner.profiles.dials import PYTORCH_DIALS
from ebkiln.worker.messages import Suites

_COMMON_UTILS = "torch.testing._internal.common_utils"
_HARNESS = ("pytest", "torch", _COMMON_UTILS, "torch.testing._internal.common_device_type")

_TORCH_IMPORT = re.compile(rb"^(?:import|from) torch\b", re.MULTILINE)
_CALLS_RUN_TESTS = re.compile(rb"^\s+(\w+\.)*run_tests\(", re.MULTILINE)
_SETS_UP_PROCESS = re.compile(
    rb"sys\.argv|os\.(?:putenv|unsetenv|sched_setaffinity)|setdlopenflags|del os\.environ"
    rb"|environ(?:\[[^\]]+\]\s*\+?=[^=]|\.(?:update|setdefault|pop))"
)
# Helpers in torch.testing._internal that listen on a fixed port.
_HARNESS_PORTS = {b"_dynamo_dist_per_rank_init": 6789, b"DynamoDistributedSingleProcTestCase": 12355}
_SERIAL_GPU_MEMORY = 24 << 30  # a serial suite has a whole GPU in PyTorch's CI
_DISTRIBUTED_GPU_MEMORY = 32 << 30  # more, since it cannot be limited
_STARTUP_SECONDS = 2.0  # the CI's figures are for the tests alone
# Its handler expects the suite to fail, which it does only in PyTorch's own CI.
_CI_ONLY_HANDLERS = {"test_ci_sanity_check_fail"}


class UsesPyTorch(Profile):
    """An ordinary pytest tree whose tests import torch."""

    worker_module = "pytorch"
    min_memory = 512 << 20
    dials = PYTORCH_DIALS

    @classmethod
    def matches(cls, tree: TestTree) -> bool:
        return "torch" in tree.imported

    def environment(self, scratch: Path) -> dict[str, str | None]:
        # A kernel cached by an earlier installation would hide a compiler that no longer works.
        caches = ("TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "TRITON_HOME", "XDG_CACHE_HOME")
        # Under CI the harness downloads lists of tests to leave out.
        # The harness asks for a GPU on import. With NVML's answer, and with no limit to set, it opens none.
        forkable = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1", "NUM_PARALLEL_PROCS": None}
        return {"CI": None, **forkable, **{name: str(scratch / name.lower()) for name in caches}}


class PyTorchSuite(UsesPyTorch):
    """PyTorch's own test/ folder."""

    python_flags = ("-bb",)
    huge_pages = True  # as on the many clusters whose kernels give huge pages to every process
    pytest_options = ("--no-summary", "--capture=sys")  # its own pytest.ini has that capture mode
    main_arguments = ("--use-pytest", "-p", "no:xdist")
    # A handler copies test_cpp_extensions_aot.py to its suite's name, and may be killed before it removes the copy.
    transient_files = ("test_cpp_extensions_aot_ninja.py", "test_cpp_extensions_aot_no_ninja.py")
    _suites: Suites  # set by `list_suites`

    @classmethod
    def matches(cls, tree: TestTree) -> bool:
        return b"CUSTOM_HANDLERS" in tree.read("run_test.py")

    @property
    def name(self) -> str:
        return "pytorch"

    async def list_suites(self, pool: WorkerPool) -> SuiteList:
        async with pool.worker({"type": "list_suites"}, _HARNESS) as worker:
            suites = await worker.receive()
            if suites is None:
                ended = await worker.wait()
                raise InputError(
                    f"{self.tree.root / 'run_test.py'} cannot list its suites ({ended.error_summary})",
                    "check that this Python has PyTorch and its test requirements, and that tools/ is beside test/",
                )
        assert suites["type"] == "suites"
        self._suites = suites
        return SuiteList(suites["default"], suites["all"], self.tree.modules)

    def suite_spec(self, name: str) -> SuiteSpec:
        source = self.tree.read(f"{name}.py")
        serial, distributed = name in self._suites["serial"], is_distributed(name)
        ports = fixed_ports(source).union(port for helper, port in _HARNESS_PORTS.items() if helper in source)
        return SuiteSpec(
            SuiteKey(name),
            f"{name}.py",
            preload=() if _must_import_torch_itself(source) else _HARNESS,
            as_main=name in self._suites["all"] or bool(_CALLS_RUN_TESTS.search(source)),
            isolated=serial or distributed or bool(ports),
            ranks=RANKS if distributed else 1,
            ports=ports,
            gpu_memory=_DISTRIBUTED_GPU_MEMORY
            if distributed
            else _SERIAL_GPU_MEMORY
            if serial
            else SuiteSpec.gpu_memory,
            divisible=not serial or name in self._suites["divisible"],
            independent=True,  # PyTorch's CI splits a file's tests into shards, and reruns them one by one
            handled=name in self._suites["handled"] and name not in _CI_ONLY_HANDLERS,
        )

    def private_folders(self, folder: str, spec: SuiteSpec) -> dict[str, str]:
        env = {"TMPDIR": folder, "TORCH_EXTENSIONS_DIR": f"{folder}/extensions"}  # some suites delete the extensions
        shared = spec.env.get("TEMP_DIR")  # a handler makes it, for the barriers of one test at a time
        if shared and Path(shared).is_dir():
            own = shutil.copytree(shared, f"{folder}/launch")
            env |= {name: value.replace(shared, own) for name, value in spec.env.items() if value and shared in value}
        return env

    def known_seconds(self, name: str, gpus: Sequence[Gpu]) -> float:
        platform: Platform = "cpu" if not gpus else "cuda" if gpus[0].variable == "CUDA_VISIBLE_DEVICES" else "rocm"
        seconds = suite_seconds(platform).get(name)
        if seconds is None:
            return 0.0
        # That CI runs the slow tests in another job, so its figure for the suite lacks them.
        slow = slow_test_seconds(self.tree.read("slow_tests.json"), self.tree.read(f"{name}.py"), platform)
        return seconds + slow + _STARTUP_SECONDS

    def variant(self, env: Mapping[str, str | None]) -> str | None:
        # run_test.py uses this variable to name the folder of a back end's reports.
        return (env.get("TEST_REPORT_SOURCE_OVERRIDE") or "").strip("-") or None


def _must_import_torch_itself(source: bytes) -> bool:
    """Whether the file changes the environment or argv while a part of torch is still to be imported."""
    last_import = max((match.start() for match in _TORCH_IMPORT.finditer(source)), default=len(source))
    return bool(_SETS_UP_PROCESS.search(source, 0, last_import))
