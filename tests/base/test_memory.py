from types import SimpleNamespace

import pytest

from skdigest import PIPDimensionSelector
from skdigest._base import memory
from tests.estimators import make_documents

HOST_BYTES = 10**9
V1_UNLIMITED = 2**63 - 4096


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    """Return a function that writes the process's cgroup file and the cgroup tree."""
    host = SimpleNamespace(available=HOST_BYTES)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: host)
    monkeypatch.setattr(memory, "PROCESS_CGROUP_FILE", tmp_path / "process")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)

    def write_contents(membership, contents):
        for name, content in (contents | {"process": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write_contents


def make_v2_files(directory, limit, usage):
    return {f"{directory}/memory.max": limit, f"{directory}/memory.current": usage}


def make_v1_files(directory, limit, usage):
    return {
        f"memory/{directory}/memory.limit_in_bytes": limit,
        f"memory/{directory}/memory.usage_in_bytes": usage,
    }


@pytest.mark.parametrize(
    ("membership", "contents", "expected"),
    [
        ("0::/", make_v2_files(".", 1000, 300), 700),
        ("0::/", make_v2_files(".", 1000, 1200), 0),
        ("0::/", make_v2_files(".", "max", 300), HOST_BYTES),
        ("0::/", make_v2_files(".", 2 * HOST_BYTES, 300), HOST_BYTES),
        ("0::/a/b", make_v2_files("a", 900, 500) | make_v2_files("a/b", "max", 9), 400),
        ("0::/a/b", make_v2_files("a", 900, 500) | make_v2_files("a/b", 100, 9), 91),
        ("0::/a", make_v2_files("sibling", 1000, 300), HOST_BYTES),
        (
            "0::/",
            make_v2_files(".", 1000, 900)
            | {"memory.stat": "anon 400\nactive_file 200\ninactive_file 300"},
            600,
        ),
        ("4:memory:/job\n1:cpu:/\n0::/", make_v1_files("job", 1000, 300), 700),
        ("4:memory:/docker/abc", make_v1_files(".", 1000, 300), 700),
        ("4:memory:/", make_v1_files(".", V1_UNLIMITED, 300), HOST_BYTES),
        ("4:memory:/\n1:cpu:/job", make_v1_files("job", 1000, 300), HOST_BYTES),
        (
            "4:memory:/",
            make_v1_files(".", 1000, 900)
            | {"memory/memory.stat": "inactive_file 1\ntotal_inactive_file 300"},
            400,
        ),
    ],
)
def test_available_memory_is_the_minimum_over_host_and_cgroups(
    write_files, membership, contents, expected
):
    write_files(membership, contents)
    assert memory.measure_available_memory() == expected


@pytest.mark.usefixtures("write_files")
def test_system_without_cgroups_has_the_memory_of_the_host():
    assert memory.measure_available_memory() == HOST_BYTES


def test_vocabulary_beyond_the_container_limit_is_rejected(write_files):
    write_files("0::/", make_v2_files(".", 5000, 1000))
    with pytest.raises(ValueError, match="max_words=20 "):
        PIPDimensionSelector().fit(make_documents()[0])
