"""Packed environments for libraries. TaskVine would keep using one after its packages change."""

import glob
import os
import tempfile

from vinecache.naming.algorithms import digest_of

_PACKAGES = ("conda-meta/*.json", "lib/python*/site-packages/*.dist-info")


def folder_for(prefix: str, cache: str) -> str:
    """Where to keep what is packed from this environment, as long as it has these packages."""
    packages = sorted(path for kind in _PACKAGES for path in glob.glob(kind, root_dir=prefix))
    listing = os.fsencode("\0".join([os.path.realpath(prefix), *packages]))
    folder = os.path.join(cache, f"vinecache-{digest_of('blake3', listing).hex()[:32]}")
    os.makedirs(folder, exist_ok=True)
    return folder


def packed(environment: str, cache: str) -> str:
    """The tarball for a conda environment's name or folder. A tarball stands for itself."""
    if os.path.isfile(environment):
        return environment
    from ndcctools.poncho import package_create

    if not os.path.isdir(environment):
        environment = package_create._get_conda_env_dir_by_name(environment)
    folder = folder_for(environment, cache)
    if not os.path.exists(tarball := f"{folder}/environment.tar.gz"):
        with tempfile.TemporaryDirectory(dir=folder) as private:  # Managers may share `cache`.
            package_create.pack_env(environment, f"{private}/environment.tar.gz")
            os.rename(f"{private}/environment.tar.gz", tarball)
    return tarball
