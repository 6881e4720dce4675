"""Which files in an output folder Wattbook wrote, and so may replace or delete."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from wattbook.core import storing
from wattbook.errors import InputError

LIST = ".wattbook.json"  # for each name, the checksums of what Wattbook wrote under it


def in_the_way(path: Path) -> InputError:
    """The error for a file that stands where a result is to go."""
    return InputError(
        f"{path} is in the way of the results: Wattbook did not write it, or it was changed since. "
        "Move it, or choose another --out"
    )


class OwnFiles:
    """Some files of a folder. One is ours only while it has the content that we gave it.

    `recognise` judges by its content a file that the list does not know, as in folders from version 0.1.0.
    """

    def __init__(self, folder: Path, names: Iterable[str], recognise: Callable[[Path], bool]) -> None:
        if os.path.lexists(folder) and not folder.is_dir():
            raise in_the_way(folder)
        self.folder = folder
        listed = self._listed()
        self.checksums = {
            name: listed[name] if name in listed else self._adopted(folder / name, recognise)
            for name in names
        }

    def refuse_others(self, names: Iterable[str]) -> None:
        """Raise if one of these names is taken by a file that is not ours."""
        for name in names:
            if os.path.lexists(self.folder / name) and not self._is_ours(name):
                raise in_the_way(self.folder / name)

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """A temporary path that becomes the file of this name."""
        with storing.replacing(self.folder / name) as partial:
            yield partial
            self.refuse_others([name])
            # Both versions are listed first, so that an interrupt leaves the file ours either way.
            self.checksums[name] = [storing.sha256(partial), *self.checksums[name][:1]]
            self._save()
        self.checksums[name] = self.checksums[name][:1]
        self._save()

    def remove(self, name: str) -> None:
        """Delete a file if it is ours."""
        if self._is_ours(name):
            (self.folder / name).unlink()

    def _is_ours(self, name: str) -> bool:
        path = self.folder / name
        return path.is_file() and not path.is_symlink() and storing.sha256(path) in self.checksums[name]

    @staticmethod
    def _adopted(path: Path, recognise: Callable[[Path], bool]) -> list[str]:
        """The checksum of an unlisted file whose content shows that it is ours, or none."""
        return [storing.sha256(path)] if path.is_file() and recognise(path) else []

    def _listed(self) -> dict[str, list[str]]:
        """The checksums in the folder's list, by file."""
        files = storing.read_json(self.folder / LIST).get("files")
        if not isinstance(files, dict):
            return {}
        return {name: sums for name, sums in files.items() if isinstance(sums, list)}

    def _save(self) -> None:
        files = self._listed() | self.checksums  # another command may keep files in the same folder
        with storing.replacing(self.folder / LIST) as partial:
            partial.write_text(json.dumps({"format": 1, "files": files}, indent=1), encoding="utf-8")
