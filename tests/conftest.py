import gc
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from driving import Lab
from wattbook import warmup
from wattbook.paths import data_folder

QUIET = "--headless --disable-gpu --disable-quic --no-first-run"
QUIET += " --disable-background-networking --disable-component-update --disable-sync"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=35,
    phases=[Phase.explicit, Phase.generate],  # cases come from seeds, which do not shrink
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--thorough", action="store_true", help="also run the slowest tests, and more cases of others"
    )


def pytest_configure(config):
    # Tests, and the commands and notebooks that they start, run compiled code however small their input is.
    os.environ[warmup.SETTING] = "0"
    warmup.budget_s = 0.0
    config.addinivalue_line("markers", "thorough: takes over ten seconds, and runs only with --thorough")
    if config.getoption("thorough"):
        settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=150)
        settings.load_profile("thorough")
    gc.set_threshold(50_000, 20, 100)  # compiling makes millions of objects, and little garbage


def pytest_collection_modifyitems(config, items):
    if not config.getoption("thorough"):
        slowest = [item for item in items if item.get_closest_marker("thorough")]
        config.hook.pytest_deselected(items=slowest)
        items[:] = [item for item in items if item not in slowest]


@pytest.fixture
def thorough(request):
    return request.config.getoption("thorough")


@pytest.fixture(scope="session")
def real():
    """The path of a real data file, or a skip that says which is missing."""

    def find(name):
        if not (data_folder() / name).exists():
            pytest.skip(f"needs the real data {name} in WATTBOOK_DATA")
        return data_folder() / name

    return find


@pytest.fixture
def write(tmp_path):
    def write(text, name="jobs.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return write


@pytest.fixture
def command(tmp_path):
    """Run `wattbook` as a user would. No run may end in a traceback."""

    def run(*arguments, **options):
        words = [Path(sys.executable).with_name("wattbook"), *map(str, arguments)]
        done = subprocess.run(words, capture_output=True, text=True, cwd=tmp_path, **options)
        assert "Traceback" not in done.stderr
        return done

    return run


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
        "--window-size=1300,1400",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """The address of `wattbook lab` on loopback with its token on, and its folder of notebooks."""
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


@pytest.fixture
def lab(browser, server, tmp_path):
    address, folder = server
    opened = Lab(browser, address.replace("/lab?", f"/lab/workspaces/{tmp_path.name}?"), folder)
    yield opened
    browser.execute_async_script(
        "jupyterapp.serviceManager.sessions.shutdownAll().then(() => arguments[0]())"
    )
