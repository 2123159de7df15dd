"""Copying a configuration directory, whole or not at all."""

import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from router.hadoop_conf.rewrite import NewFile

_MOST_FILES = 10_000
_MOST_BYTES = 2**30


@dataclass
class _Listing:
    """Links are followed, as by `cp -rL`, so that the copy works wherever it is put."""

    directories: list[Path] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    size: int = 0

    def add(self, path: Path, above: tuple[Path, ...] = ()) -> None:
        if len(self.directories) + len(self.files) + len(self.left_out) > _MOST_FILES or self.size > _MOST_BYTES:
            raise ValueError(f"{self.directories[0]} is too large for a configuration directory")
        if not os.access(path, os.F_OK):
            self.left_out.append(f"{path} is left out, because it is a link that leads nowhere")
        elif not os.access(path, os.R_OK | (os.X_OK if path.is_dir() else 0)):
            self.left_out.append(f"{path} is left out, because you may not read it")
        elif path.is_file():
            self.files.append(path)
            self.size += path.stat().st_size
        elif not path.is_dir():
            self.left_out.append(f"{path} is left out, because it is not a regular file")
        elif any(each.is_relative_to(path.resolve()) for each in above):
            self.left_out.append(f"{path} is left out, because it is a link to a directory that holds it")
        else:
            self.directories.append(path)
            for child in sorted(path.iterdir()):
                self.add(child, (*above, path.resolve()))


def copy_directory(
    source: Path, output: Path, new_files: Mapping[str, NewFile], check: Callable[[Path], None]
) -> list[str]:
    """`check` sees the copy before it is in place. Says what was left out. Raises ValueError."""
    try:
        listing, output = _Listing(), Path(os.path.realpath(output))
        listing.add(source)
        if any(output.is_relative_to(each.resolve()) for each in listing.directories):
            raise ValueError(f"{output} lies in {source}, which is never changed: name another directory")
        if output.exists() and (not output.is_dir() or any(output.iterdir())):
            raise ValueError(f"{output} exists and is not an empty directory: remove it, or name another")
        _write(listing, source, output, new_files, check)
    except OSError as error:
        raise ValueError(f"cannot write {output}: {error.strerror}") from None
    return listing.left_out


def _write(
    listing: _Listing, source: Path, output: Path, new_files: Mapping[str, NewFile], check: Callable[[Path], None]
) -> None:
    is_new = not output.exists()
    with ExitStack() as undo:
        for parent in reversed([parent for parent in output.parents if not parent.exists()]):
            parent.mkdir()
            undo.callback(parent.rmdir)
        # A directory that is there already stays, since it may be a mount point or the working directory.
        stage = Path(tempfile.mkdtemp(prefix=".yarn-router-", dir=output.parent if is_new else output))
        undo.callback(shutil.rmtree, stage, ignore_errors=True)
        _, *subdirectories = listing.directories
        for directory in subdirectories:
            (stage / directory.relative_to(source)).mkdir(0o700)
        for path in listing.files:
            shutil.copyfile(path, stage / path.relative_to(source))
        for name, new in new_files.items():
            (stage / name).write_bytes(new.content)
        originals = {str(path.relative_to(source)): path for path in listing.files}
        for name, original in (originals | {name: new.original for name, new in new_files.items()}).items():
            _copy_access(original, stage / name)
        check(stage)
        if is_new:
            stage.rename(output)
            undo.callback(output.rename, stage)
        else:
            # Clients look for yarn-site.xml, so it comes last.
            for path in sorted(stage.iterdir(), key=lambda path: path.name == "yarn-site.xml"):
                undo.callback(path.rename(output / path.name).rename, path)
        # Last, because a directory may be read-only.
        for directory in reversed(listing.directories if is_new else subdirectories):
            _copy_access(directory, output / directory.relative_to(source))
        undo.pop_all()
    if not is_new:
        stage.rmdir()


def _copy_access(original: Path, copy: Path) -> None:
    """The owner and the group too, where the user may give them. Nobody else gains access where not."""
    wanted = original.stat()
    for owner, group in ((-1, wanted.st_gid), (wanted.st_uid, -1)):
        with suppress(OSError):
            os.chown(copy, owner, group)
    shutil.copystat(original, copy)  # for an ACL, without which the mode's group bits would mean something else
    os.utime(copy)
    mode, found = stat.S_IMODE(wanted.st_mode), copy.stat()
    if found.st_gid != wanted.st_gid:
        mode &= ~(stat.S_ISGID | stat.S_IRWXG) | (mode & stat.S_IRWXO) << 3
    if found.st_uid != wanted.st_uid:
        mode &= ~stat.S_ISUID
    copy.chmod(mode)
