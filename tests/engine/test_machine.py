"""Control groups, on trees laid out as the kernel lays them out."""

import os
from types import SimpleNamespace

import psutil
import pytest

from reverie.engine import machine

GB = 10**9
NO_LIMIT_IN_V1 = 9223372036854771712


@pytest.fixture
def system(tmp_path, monkeypatch):
    """A host of 64 cores and 100 GB. A mount is (the group at its top, its folder, its kind, its options)."""

    def lay_out(membership, mounts, files):
        lines = ["22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"]
        for top, folder, kind, options in mounts:
            where = (tmp_path / folder).as_posix().replace(" ", r"\040")
            lines.append(f"30 22 0:26 {top} {where} rw,nosuid shared:4 - {kind} {kind} {options}")
        for name, text in (files | {"self/cgroup": membership, "self/mountinfo": "\n".join(lines)}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(f"{text}\n".encode())
        machine._cpu_quotas.cache_clear()
        return machine.usable_cpus(), machine.available_memory() / GB

    monkeypatch.setattr(machine, "_PROCESS", tmp_path / "self")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100 * GB))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=GB))
    yield lay_out
    machine._cpu_quotas.cache_clear()


V2 = [("/", "cgroup fs", "cgroup2", "rw,nsdelegate")]


def test_the_tightest_of_nested_groups_holds_less_what_its_other_processes_use(system):
    files = {
        "cgroup fs/user.slice/cpu.max": "250000 100000",
        "cgroup fs/user.slice/memory.max": 20 * GB,
        "cgroup fs/user.slice/memory.stat": f"anon {12 * GB}\nfile {7 * GB}\nshmem {2 * GB}\nanon_thp {4 * GB}",
        "cgroup fs/user.slice/job/cpu.max": "800000 100000",
        "cgroup fs/user.slice/job/memory.max": 10 * GB,
        "cgroup fs/user.slice/job/step/cpu.max": "max 100000",
        "cgroup fs/user.slice/job/step/memory.max": "max",
        "cgroup fs/other.slice/cpu.max": "100000 100000",
    }
    assert system("0::/user.slice/job/step", V2, files) == (3, 6)


def test_a_container_sees_its_own_group_as_the_top(system):
    assert system("0::/", V2, {"cgroup fs/cpu.max": "50000 100000", "cgroup fs/memory.max": 4 * GB}) == (1, 3)


def test_version_1_under_slurm_beside_an_empty_version_2(system):
    mounts = [
        ("/", "cpuset", "cgroup", "rw,cpuset"),
        ("/", "cpu,cpuacct", "cgroup", "rw,cpu,cpuacct"),
        ("/", "memory", "cgroup", "rw,memory"),
        ("/", "unified", "cgroup2", "rw"),
    ]
    files = {
        "cpu,cpuacct/slurm/cpu.cfs_quota_us": 400_000,
        "cpu,cpuacct/slurm/cpu.cfs_period_us": 100_000,
        "cpu,cpuacct/slurm/job/cpu.cfs_quota_us": -1,
        "cpu,cpuacct/slurm/job/cpu.cfs_period_us": 100_000,
        "memory/memory.limit_in_bytes": NO_LIMIT_IN_V1,
        "memory/job_7/memory.limit_in_bytes": 8 * GB,
        "memory/job_7/memory.stat": f"rss 0\ntotal_cache {5 * GB}\ntotal_rss {3 * GB}\ntotal_rss_huge {GB}",
        "memory/job_7/step_0/memory.limit_in_bytes": NO_LIMIT_IN_V1,
    }
    membership = "5:cpuset:/elsewhere\n4:memory:/job_7/step_0\n3:cpu,cpuacct:/slurm/job\n1:name=systemd:/\n0::/"
    assert system(membership, mounts, files) == (4, 5)


def test_version_1_in_a_container_that_mounts_only_its_own_group(system):
    mounts = [(r"/pods/a\134x2db:c", "memory", "cgroup", "rw,memory")]
    assert system(r"4:memory:/pods/a\x2db:c", mounts, {"memory/memory.limit_in_bytes": 2 * GB}) == (64, 1)


@pytest.mark.parametrize("membership", ["", "0::/", "0::/gone"])
def test_with_no_limits_the_hosts_figures_stand(system, membership):
    assert system(membership, V2, {}) == (64, 100)
