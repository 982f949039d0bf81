"""A directory output's tar, back into a directory that is the user's own."""

import os
import shutil
import stat
import tarfile
from typing import BinaryIO

from vinecache.errors import VinecacheError
from vinecache.store.objects import CREATE


def unpack(stream: BinaryIO, destination: str) -> None:
    """Each entry is new, and lies in a directory that was made here, so none can get outside.

    `extractall` would resolve every path twice to show the same, and take three times as long.
    """
    os.mkdir(destination)
    folders, files = {""}, set()
    try:
        with tarfile.open(fileobj=stream, mode="r:") as pack:
            for member in pack:
                name, linked = os.path.normpath(member.name), os.path.normpath(member.linkname)
                if name == ".":
                    continue
                if os.path.dirname(name) not in folders or (member.islnk() and linked not in files):
                    raise tarfile.TarError(f"{member.name!r} leads out of it")
                path, mode = f"{destination}/{name}", member.mode & 0o755
                if member.isdir():
                    os.mkdir(path, mode | stat.S_IRWXU)
                    folders.add(name)
                elif member.issym():
                    os.symlink(member.linkname, path)
                    files.add(name)
                elif member.islnk():
                    os.link(f"{destination}/{linked}", path, follow_symlinks=False)
                elif content := pack.extractfile(member):  # FIFOs and devices hold no result.
                    with open(os.open(path, CREATE, mode | stat.S_IWUSR), "wb") as file:
                        shutil.copyfileobj(content, file)
                    files.add(name)
    except tarfile.TarError as error:
        raise VinecacheError(f"a directory output cannot be unpacked: {error}") from error
