"""`wattbook lab` in a real JupyterLab on loopback, with its token on."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest

from wattbook.paths import NOTEBOOKS
from wattbook.reporting import notebooks

# A headless browser is never told that it is idle, so JupyterLab would draw a long notebook for a minute.
ALWAYS_IDLE = (
    "window.requestIdleCallback = call => setTimeout(call, 1, {didTimeout: false, timeRemaining: () => 50})"
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The address of a running JupyterLab, and its folder of notebooks."""
    tmp_path = tmp_path_factory.mktemp("jupyter")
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
    words = [Path(sys.executable).with_name("wattbook"), "lab", tmp_path / "notebooks"]
    with subprocess.Popen(words, env=os.environ | folders) as server:
        try:
            while not list(tmp_path.glob("jpserver-*-open.html")):
                assert server.poll() is None
                time.sleep(0.2)
            found = json.loads(next(tmp_path.glob("jpserver-*.json")).read_text())
            assert found["token"]
            yield f"http://127.0.0.1:{found['port']}/lab?token={found['token']}", tmp_path / "notebooks"
        finally:
            server.terminate()


class Lab:
    """JupyterLab in a browser, with one notebook in front."""

    NOTEBOOK = "window.jupyterapp?.shell.currentWidget"
    CELLS = f"[...{NOTEBOOK}.model.cells]"
    EXPLORER = f"{NOTEBOOK}?.node.querySelector('.wattbook-explorer')"

    def __init__(self, browser, address, folder):
        self.browser = browser
        self.folder = folder
        browser.set_script_timeout(400)
        browser.command_executor.client_config.timeout = 400
        browser.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": ALWAYS_IDLE})
        browser.get(address)
        self.wait("window.jupyterapp?.commands.hasCommand('docmanager:open')")
        browser.execute_async_script("jupyterapp.restored.then(() => arguments[0]())")

    def get(self, script):
        return self.browser.execute_script(f"return {script}")

    def wait(self, script):
        from selenium.webdriver.support.wait import WebDriverWait

        return WebDriverWait(self.browser, 240, 0.2).until(lambda _: self.get(script), script)

    def command(self, name, **arguments):
        self.browser.execute_script("jupyterapp.commands.execute(...arguments)", name, arguments)

    def open(self, path):
        self.command("docmanager:open", path=path)
        self.wait(f"{self.NOTEBOOK}?.context?.path == '{path}' && {self.NOTEBOOK}.context.isReady")
        self.wait(f"{self.NOTEBOOK}.sessionContext.session?.kernel?.status == 'idle'")

    def run_all(self):
        self.browser.execute_async_script(
            "jupyterapp.commands.execute('notebook:run-all-cells').then(() => arguments[0]())"
        )
        code = f"{self.CELLS}.filter(cell => cell.type == 'code')"
        outputs = f"{code}.flatMap(cell => cell.outputs.toJSON())"
        assert not self.get(f"{outputs}.filter(out => out.ename || out.name == 'stderr')")
        assert self.get(f"{code}.every(cell => cell.executionCount)")

    def scroll_to_the_explorer(self):
        """Cells are drawn only while in view, and they move as those above are drawn, so this may take a few tries."""
        place = self.get(f"{self.CELLS}.findIndex(cell => cell.sharedModel.getSource().includes('explore('))")
        scroll = f"void {self.NOTEBOOK}.content.scrollToItem({place}, 'center')"
        self.wait(f"{self.EXPLORER} || {self.NOTEBOOK}.node.querySelector('.wattbook-still') || {scroll}")
        self.get(scroll)

    def picture(self):
        """The explorer's picture, once it is drawn."""
        image = f"{self.EXPLORER}?.querySelector('img')"
        self.wait(f"{image}?.naturalWidth && {image}.checkVisibility({{visibilityProperty: true}})")
        return self.browser.execute_async_script(
            f"const image = {image}, done = arguments[0], canvas = document.createElement('canvas');"
            "canvas.width = image.naturalWidth; canvas.height = image.naturalHeight;"
            "canvas.getContext('2d').drawImage(image, 0, 0); done(canvas.toDataURL())"
        )

    def nudge(self, slider, key="ARROW_LEFT"):
        """Move a slider by one step, and return the message that the explorer then shows."""
        from selenium.webdriver import Keys

        source = f"{self.EXPLORER}.querySelector('img').src"
        alert = f"{self.EXPLORER}.querySelector('[role=alert]')?.textContent"
        before = self.get(f"[{source}, {alert}]")
        self.get(f"{self.EXPLORER}.querySelectorAll('.noUi-handle')")[slider].send_keys(getattr(Keys, key))
        self.wait(f"{source} != '{before[0]}' || {alert} && !{json.dumps(before[1])}")
        return self.get(alert)

    def reload(self):
        path = self.get(f"{self.NOTEBOOK}.context.path")
        self.browser.execute_async_script(f"{self.NOTEBOOK}.context.save().then(() => arguments[0]())")
        self.browser.execute_script("window.onbeforeunload = null")
        self.browser.refresh()
        self.wait("window.jupyterapp?.commands.hasCommand('docmanager:open')")
        self.browser.execute_async_script("jupyterapp.restored.then(() => arguments[0]())")
        self.open(path)
        self.scroll_to_the_explorer()


@pytest.fixture
def lab(browser, server, tmp_path):
    address, folder = server
    opened = Lab(browser, address.replace("/lab?", f"/lab/workspaces/{tmp_path.name}?"), folder)
    yield opened
    browser.execute_async_script(
        "jupyterapp.serviceManager.sessions.shutdownAll().then(() => arguments[0]())"
    )


@pytest.mark.parametrize("name", notebooks.bundled())
def test_an_explorer_works_after_run_all_and_after_a_reload(lab, name):
    path = notebooks.find(name).relative_to(NOTEBOOKS)
    copy = lab.folder / path
    copy.write_text(
        copy.read_text(encoding="utf-8").replace("quick = False", "quick = True"), encoding="utf-8"
    )
    lab.open(path.as_posix())
    lab.run_all()
    lab.scroll_to_the_explorer()
    pictures = [lab.picture()]
    for slider in range(lab.get(f"{lab.EXPLORER}.querySelectorAll('.noUi-handle').length")):
        assert not lab.nudge(slider)
        pictures.append(lab.picture())
    assert len(set(pictures)) == len(pictures) > 1

    lab.reload()
    assert lab.picture() == pictures[-1]
    assert not lab.nudge(-1, "ARROW_RIGHT")
    assert lab.picture() == pictures[-2]


EXPLORER = """
import wattbook as wb
def draw(size):
    figure, ax = wb.plots.figure()
    ax.plot([0, 1 / size])
    return figure
wb.plots.explore(draw, size=[0, 1, 2])
wb.Report("demo").claim("Figure 1", "It rises", "up", "up", "VERDICT")
"""


def test_open_notebooks_keep_apart_errors_show_and_a_still_outlives_the_kernel(lab):
    colours = {}
    for verdict in ("reproduced", "differs"):
        cell = nbformat.v4.new_code_cell(EXPLORER.replace("VERDICT", verdict))
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        nbformat.write(
            nbformat.v4.new_notebook(cells=[cell], metadata=kernel), lab.folder / f"{verdict}.ipynb"
        )
        lab.open(f"{verdict}.ipynb")
        lab.run_all()
        colours[verdict] = lab.wait(
            f"getComputedStyle({lab.NOTEBOOK}.node.querySelector('.verdict')).background"
        )
    first = lab.picture()
    assert "ZeroDivisionError" in lab.nudge(0)
    assert not lab.get(f"{lab.EXPLORER}.querySelector('img').checkVisibility({{visibilityProperty: true}})")

    lab.open("reproduced.ipynb")
    assert (
        lab.get(f"getComputedStyle({lab.NOTEBOOK}.node.querySelector('.verdict')).background")
        == colours["reproduced"]
    )
    assert colours["reproduced"] != colours["differs"]
    assert lab.picture() == first
    still = f"{lab.NOTEBOOK}.node.querySelector('.wattbook-still img')?.checkVisibility()"
    assert lab.get(still) is False

    lab.browser.execute_async_script(
        f"{lab.NOTEBOOK}.sessionContext.restartKernel().then(() => arguments[0]())"
    )
    lab.reload()
    lab.wait(f"{still} && {lab.NOTEBOOK}.node.textContent.includes('model not found')")
    assert "model not found" not in lab.get(f"{lab.NOTEBOOK}.node.innerText")
