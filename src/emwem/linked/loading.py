"""`emwem.load`."""

from emwem._checks import user_path
from emwem.releases import Release, folder, release
from emwem.releases.archive import LINKED_FORMAT, opened


def load(path: release.StrPath) -> Release:
    """Open a release from its folder or its `model.emwem`. Its samples are Arrow tables."""
    found = user_path(path)
    with opened(found := found / folder.MODEL if found.is_dir() else found) as archive:
        if archive.manifest["format"] == LINKED_FORMAT:
            from emwem.linked.contents import read_model
            from emwem.linked.release import LinkedRelease

            return LinkedRelease(read_model(archive))
    return release.load(found)
