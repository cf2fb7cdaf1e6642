"""These build the core with cargo. CARGO_TARGET_DIR lets them share its work."""

import pytest
from support import REPOSITORY, SDK, assert_installed_client_is_listed, build_package, install

BUILD_SECONDS = 3000


@pytest.mark.parametrize(
    "source",
    [f"git+file://{REPOSITORY}#subdirectory=bindings/python", SDK],
    ids=["git", "checkout"],
)
def test_pip_installs_from_the_repository(tmp_path, gateway, source):
    python = install(tmp_path / "venv", source, timeout=BUILD_SECONDS)
    assert_installed_client_is_listed(python, gateway, tmp_path)


def test_the_sdist_installs_on_its_own(tmp_path, gateway):
    sdist = build_package(tmp_path, "sdist")
    python = install(tmp_path / "venv", "--no-cache-dir", sdist, timeout=BUILD_SECONDS)
    assert_installed_client_is_listed(python, gateway, tmp_path)
