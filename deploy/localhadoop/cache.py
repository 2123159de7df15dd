"""The per-user cache of jars, filled by Maven."""

import hashlib
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import platformdirs

from localhadoop.errors import LocalHadoopError
from localhadoop.java import java_home
from localhadoop.programs import require_program
from localhadoop.xmlfiles import pom_xml


def cached_directory(label: str, recipe: str, fill: Callable[[Path], None]) -> Path:
    """The directory that `fill` makes from `recipe`. It appears whole or not at all, and is made once."""
    cache = platformdirs.user_cache_path("yarn-router") / "hadoop"
    directory = cache / f"{label}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"
    if directory.is_dir():
        return directory
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache, prefix="partial-") as scratch:
        partial = Path(scratch) / "content"
        partial.mkdir()
        fill(partial)
        try:
            partial.rename(directory)
        except OSError:
            if not directory.is_dir():  # Otherwise another process finished the same work first.
                raise
    return directory


def fetch_jars(label: str, artifacts: Sequence[str], *, transitive: bool = True) -> Path:
    """The cached directory that holds the jars of each "group:artifact:version"."""
    pom = pom_xml(artifacts)

    def download(directory: Path) -> None:
        java_home()  # Without Java, Maven's own complaint is less clear.
        (directory / "pom.xml").write_text(pom)
        command = [
            str(require_program("mvn", "Apache Maven 3.10")),
            "--batch-mode",
            "--quiet",
            "dependency:copy-dependencies",
            "-DincludeScope=runtime",
            f"-DexcludeTransitive={str(not transitive).lower()}",
            f"-DoutputDirectory={directory}",
        ]
        maven = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
        if maven.returncode != 0:
            reason = maven.stdout.partition("[ERROR] ")[2].partition("\n")[0] or maven.stderr.strip()
            raise LocalHadoopError(f"Maven could not fetch {label}: {reason}")

    return cached_directory(label, pom, download)
