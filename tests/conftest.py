import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from wattbook.paths import data_folder

QUIET = "--headless --disable-gpu --disable-quic --no-first-run"
QUIET += " --disable-background-networking --disable-component-update --disable-sync"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    phases=[Phase.explicit, Phase.generate],  # cases come from seeds, which do not shrink
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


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
