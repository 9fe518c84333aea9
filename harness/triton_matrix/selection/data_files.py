"""Says which state a suite's data is in, whether or not git tracks it.

Suites and builds write files too, and those are no state of the suite. So a file counts only if it has not changed
since this command began. One that the suite wrote is marked, since a later run may find it there and only read it.
"""

import contextlib
import os
from functools import cache, cached_property
from pathlib import Path

from triton_matrix.plan.cells import Plan
from triton_matrix.selection import suite_version
from triton_matrix.selection.moments import Moment
from triton_matrix.selection.used_files import UsedFiles
from triton_matrix_probe.contract.digests import digest_of_file
from triton_matrix_probe.contract.records import WRITTEN

# No runner sees native code or a compiler read these.
_READ_UNSEEN = (".safetensors", ".parquet", ".arrow", ".h5", ".hdf5", ".gguf", *suite_version.OTHER_CODE)


class DataFiles:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._beginning = Moment()
        self._digest = cache(digest_of_file)

    def digests(self, used: UsedFiles) -> dict[str, str]:
        """As `End.libraries` has them, given the files that a cell has used. Names start with a dot."""
        found = {}
        for file in sorted(map(Path, used.read | used.written | self._untracked)):
            with contextlib.suppress(OSError):
                if not self._is_data(file):
                    continue
                if not self._beginning.touched_since(str(file)):
                    found[self._name_of(file)] = self._digest(file)[:12]
                elif str(file) in used.written:
                    found[self._name_of(file)] = WRITTEN
        return found

    @cached_property
    def _untracked(self) -> set[str]:
        """Those that may be read unseen. The suite's version covers the ones that git tracks."""
        root = self._plan.root
        if suite_version.git(root, "rev-parse", "HEAD"):
            files = suite_version.paths_from_git(root, "ls-files", "--others", "--exclude-standard")
        else:
            files = set(suite_version.files_of(self._plan)[0])
        return {file for file in files if file.endswith(_READ_UNSEEN) and "/site-packages/" not in file}

    def _name_of(self, file: Path) -> str:
        name = os.path.relpath(file, self._plan.root)
        return name if name.startswith("../") else f"./{name}"

    def _is_data(self, file: Path) -> bool:
        folders = [name for name in Path(self._name_of(file)).parts[:-1] if name != ".."]
        is_of_a_tool = any(name.startswith(".") or name.endswith((".egg-info", ".dist-info")) for name in folders)
        is_ours = file.is_relative_to(self._plan.cache) or str(file).endswith(suite_version.OUR_OWN)
        return file.is_file() and file.suffix != ".py" and not is_of_a_tool and not is_ours
