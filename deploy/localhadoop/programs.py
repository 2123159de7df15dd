"""Other people's programs: from the PATH, or from conda-forge if Debian lacks them."""

import fcntl
import shutil
import subprocess
from pathlib import Path

import platformdirs

from localhadoop.errors import LocalHadoopError


def require_program(program: str, package: str) -> Path:
    found = shutil.which(program)
    if found is None:
        raise LocalHadoopError(f"`{program}` is not on the PATH: install {package}")
    return Path(found)


def programs_of(*packages: str) -> Path:
    """The directory with the programs of each "name=version". They are installed once, into the user's cache."""
    cache = platformdirs.user_cache_path("yarn-router") / "programs"
    cache.mkdir(parents=True, exist_ok=True)
    prefix = cache / packages[0].replace("=", "-")
    # Packages have their place written into them, so they cannot be installed elsewhere and then moved.
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            micromamba = require_program("micromamba", f"it, so that {packages[0]} can be fetched from conda-forge")
            command = [str(micromamba), "create", "-qy", "-p", str(prefix), "--override-channels", "-c", "conda-forge"]
            result = subprocess.run([*command, *packages], capture_output=True, text=True, check=False)
            if result.returncode != 0:
                raise LocalHadoopError(f"micromamba could not fetch {packages[0]}: {result.stderr.strip()}")
            (prefix / "complete").touch()
    return prefix / "bin"
