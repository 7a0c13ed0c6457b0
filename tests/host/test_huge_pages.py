import pytest

from ebkiln.host.huge_pages import huge_page_variables

ASKED = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


@pytest.mark.parametrize(
    ("enabled", "size", "env", "added"),
    [
        ("always [madvise] never", 2 << 20, {}, ASKED),
        ("[always] madvise never", 2 << 20, {}, {}),
        ("always madvise [never]", 2 << 20, {}, {}),
        ("always [madvise] never", 512 << 20, {}, {}),
        ("always [madvise] never", 2 << 20, {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=0"}, {}),
    ],
)
def test_they_are_asked_for_only_where_that_helps(tmp_path, enabled, size, env, added):
    (tmp_path / "enabled").write_text(f"{enabled}\n")
    (tmp_path / "hpage_pmd_size").write_text(f"{size}\n")
    assert huge_page_variables(env, tmp_path) == added


def test_a_kernel_without_them_is_not_asked(tmp_path):
    assert huge_page_variables({}, tmp_path / "missing") == {}
