import tarfile
import zipfile

from support import (
    assert_installed_client_is_listed,
    build_package,
    install,
    lend_tools,
    manual_sections,
    python_blocks,
    run,
    without_the_checkout,
)

import rmqcore


def test_the_wheel_works_outside_the_checkout(tmp_path, gateway):
    wheel = build_package(tmp_path, "wheel")
    assert wheel.name.startswith(f"rmqcore-{rmqcore.__version__}-py3-none-linux_")
    with zipfile.ZipFile(wheel) as archive:
        assert "rmqcore/py.typed" in archive.namelist()
    python = install(tmp_path / "venv", "--no-index", wheel)
    assert_installed_client_is_listed(python, gateway, tmp_path)

    place = {"cwd": tmp_path, "env": without_the_checkout()}
    refusal = run(python, "-c", "import rmqcore.opentelemetry", check=False, **place).stderr
    assert refusal.endswith("install rmqcore[opentelemetry]\n")

    # The fixture needs no conftest.py.
    lend_tools(python)
    [section] = [each for each in manual_sections() if each.startswith("## Test\n")]
    (tmp_path / "test_manual.py").write_text("\n".join(python_blocks(section)))
    assert "1 passed" in run(python, "-m", "pytest", "test_manual.py", **place).stdout


def test_the_sdist_carries_a_core_that_cargo_accepts(tmp_path):
    with tarfile.open(build_package(tmp_path, "sdist")) as archive:
        assert not [name for name in archive.getnames() if name.endswith((".so", ".pyc"))]
        run("tar", "-xf", archive.name, cwd=tmp_path)
    [manifest] = tmp_path.glob("*/core/Cargo.toml")
    run("cargo", "metadata", "--no-deps", "--offline", "--format-version=1", cwd=manifest.parent)
