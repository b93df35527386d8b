"""Other machines are described from the files that their kernels give."""

import os
import subprocess
import sys

import psutil
import pytest

from orchestrator.execution.on_host.runtime_calls import open_runtime
from orchestrator.runtimes.base import Request, Runtime
from orchestrator.system import machine, processes

from far_ends import HIDING
from needs import require_mounts
from project import echoing


@pytest.fixture
def kernel(project, monkeypatch):
    monkeypatch.setattr(machine, "_PROC", project / "proc")
    monkeypatch.setattr(machine, "_CGROUPS", project / "cgroup")
    monkeypatch.setattr(machine, "_count_visible_cores", lambda: 64)
    for name in ("find_core_quota", "_read_processor_name"):
        getattr(machine, name).cache_clear()
    yield project
    for name in ("find_core_quota", "_read_processor_name"):
        getattr(machine, name).cache_clear()


class Idle(Runtime):
    def infer(self, inputs):
        return inputs


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "9900000 100000"}, None),
        ("0::/pod/job", {"pod/cpu.max": "50000 100000", "pod/job/cpu.max": "max 100000"}, 1),
        ("3:cpu,cpuacct:/docker/1", {"cpu,cpuacct/cpu.cfs_quota_us": 2000, "cpu,cpuacct/cpu.cfs_period_us": 1000}, 2),
        ("3:cpuset:/\n1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 1000}, None),
    ],
)
def test_a_containers_quota_limits_workers_and_threads(kernel, groups, files, cores):
    kernel.write("proc/self/cgroup", f"{groups}\n")
    for name, text in files.items():
        kernel.write(f"cgroup/{name}", f"{text}\n")
    opened = open_runtime(Idle, Request("", "cpu", None, None, kernel.root))
    assert (machine.count_usable_cores(), opened.runtime.request.threads) == (cores or 64, cores)


def test_an_arm_chip_is_known_by_all_its_kinds_of_core(kernel):
    core = "processor\t: 0\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x3\nCPU part\t: {}\n\n"
    kernel.write("proc/cpuinfo", core.format("0xd05") * 60 + core.format("0xd0b"))
    assert machine.describe_cpu().endswith(" 0x41:0xd05 + 0x41:0xd0b, 64 cores")


def test_without_proc_ps_tells_the_children_and_their_memory(monkeypatch):
    monkeypatch.setattr(processes, "_read_status", lambda pid: [])
    holding = [sys.executable, "-c", "kept = b'x' * 2**26; print(flush=True); input()"]
    with subprocess.Popen(holding, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        found, used = processes.list_descendants(), processes.count_resident_bytes([child.pid])
        assert used == pytest.approx(psutil.Process(child.pid).memory_info().rss, rel=0.1)
        child.communicate(b"\n")
    assert child.pid in found and os.getpid() not in found


def test_a_cap_that_a_far_end_cannot_watch_is_an_error(project):
    require_mounts()
    project.write("code.py", "def f(x): return x")
    far = {"environment": {"launch": [*HIDING, "/proc"], "python": sys.executable}}
    run = project.run([echoing("f", "capped", memory="2GiB", **far), echoing("f", "free", **far)], "-j", 1)
    assert (run.ends, "remove `memory`" in run["capped"]["message"]) == ({"capped": "load", "free": "passed"}, True)
