"""``python scripts/record_versions.py FILE``: write the versions of all that the notebooks need, for pip to install."""

import platform
import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def needed_by(project: str) -> dict[str, str]:
    """The installed version of each package that a project needs, directly or through another."""
    versions: dict[str, str] = {}
    waiting = [Requirement(project)]
    while waiting:
        package = waiting.pop()
        name = canonicalize_name(package.name)
        if name in versions and not package.extras:
            continue
        try:
            installed = metadata.distribution(name)
        except metadata.PackageNotFoundError:  # conda leaves out some that pip would add
            continue
        versions[name] = installed.version.partition("+")[0]  # without a build's label, such as +cpu
        if name == "torch":  # what it needs differs between its builds, so pip is left to choose
            continue
        for need in map(Requirement, installed.requires or []):
            extras = ["", *package.extras]
            if need.marker is None or any(need.marker.evaluate({"extra": extra}) for extra in extras):
                waiting.append(need)
    return versions


def write(file: Path) -> None:
    versions = needed_by("wattbook[learn]")
    heading = f"# Wattbook {versions.pop('wattbook')} on Python {platform.python_version()}"
    lines = [f"{name}=={version}" for name, version in sorted(versions.items())]
    file.write_text("\n".join([heading, *lines]) + "\n", encoding="utf-8")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
