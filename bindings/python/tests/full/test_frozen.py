import shutil

from support import SDK, build_package, install, lend_tools, run, without_the_checkout


def test_pyinstaller_bundles_the_library(tmp_path, mock_cluster):
    python = install(tmp_path / "venv", "--no-index", build_package(tmp_path, "wheel"))
    lend_tools(python)
    place = {"cwd": tmp_path, "env": without_the_checkout() | {"ROCKETMQ_TOPIC": "orders"}}
    run(python, "-m", "PyInstaller", "--onefile", SDK / "examples/send.py", timeout=900, **place)
    shutil.rmtree(tmp_path / "venv")
    output = run(tmp_path / "dist/send", **place).stdout
    assert output == f"sent {mock_cluster.messages('orders')[0].message_id}\n"
