"""`wattbook lab` in a real JupyterLab on loopback, with its token on."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

QUIET = "--headless --disable-gpu --disable-quic --no-first-run"
QUIET += " --disable-background-networking --disable-component-update --disable-sync"


@pytest.fixture
def address(tmp_path):
    (tmp_path / "jupyter_server_config.json").write_text(
        json.dumps({"ServerApp": {"ip": "127.0.0.1", "port": 0}})
    )
    offline = {
        "expose_app_in_browser": True,
        "open_browser": False,
        "news_url": None,
        "extension_manager": "readonly",
    }
    offline["check_for_updates_class"] = "jupyterlab.NeverCheckForUpdate"
    (tmp_path / "jupyter_lab_config.json").write_text(json.dumps({"LabApp": offline}))
    folders = dict.fromkeys(["JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR"], str(tmp_path))
    words = [Path(sys.executable).with_name("wattbook"), "lab", tmp_path / "lab"]
    with subprocess.Popen(words, env=os.environ | folders) as server:
        try:
            while not list(tmp_path.glob("jpserver-*-open.html")):
                assert server.poll() is None
                time.sleep(0.2)
            found = json.loads(next(tmp_path.glob("jpserver-*.json")).read_text())
            assert found["token"]
            yield f"http://127.0.0.1:{found['port']}/lab?token={found['token']}"
        finally:
            server.terminate()


@pytest.fixture
def browser(tmp_path):
    webdriver = pytest.importorskip("selenium.webdriver")
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    for flag in [
        *QUIET.split(),
        *as_root,
        "--window-size=1300,4200",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def test_start_here_runs_through_and_a_slider_redraws(browser, address, tmp_path):
    from selenium.webdriver import Keys
    from selenium.webdriver.support.wait import WebDriverWait

    def wait(script):
        return WebDriverWait(browser, 120, 0.05).until(lambda _: browser.execute_script(f"return {script}"))

    browser.get(address.replace("/lab?", "/lab/tree/start_here.ipynb?"))
    wait("window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'")
    browser.execute_script("jupyterapp.commands.execute('notebook:run-all-cells')")
    cells = "jupyterapp.shell.currentWidget.model.toJSON().cells.filter(cell => cell.cell_type == 'code')"
    wait(f"{cells}.every(cell => cell.execution_count)")
    assert not browser.execute_script(
        f"return {cells}.flatMap(cell => cell.outputs).filter(out => out.ename)"
    )
    browser.execute_script("jupyterapp.shell.currentWidget.content.scrollToItem(0)")
    picture = "document.querySelector('.jp-RenderedImage img').src"
    before = wait(f"document.querySelector('.noUi-handle') && {picture}")
    browser.find_element("css selector", ".noUi-handle").send_keys(Keys.ARROW_RIGHT)
    assert wait(f"{picture} != '{before}'")
    browser.save_screenshot(tmp_path / "start_here.png")
