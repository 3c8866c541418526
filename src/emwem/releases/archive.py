"""The container of a stored model: a zip archive of JSON and plain little-endian arrays. Opening one runs no code."""

import contextlib
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from emwem.errors import RefusedError
from emwem.marginals import Codes, Domain, Marginal, Measurement
from emwem.model import Terms

LINKED_FORMAT = "emwem-linked-model"

_MAX_BYTES = 2**32
_MAX_TEXT_BYTES = 2**28
_MAX_TERM_WIDTH = 12


def write_archive(file: BinaryIO, members: Mapping[str, bytes]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            # A bare ZipInfo has a fixed date, so the file says nothing of when it was made.
            packing = zipfile.ZIP_STORED if name.endswith(".f4") else zipfile.ZIP_DEFLATED
            archive.writestr(zipfile.ZipInfo(name), data, packing, compresslevel=1)


def measurement_members(measurements: Sequence[Measurement]) -> dict[str, bytes]:
    variances = [np.broadcast_to(each.variance, each.counts.shape) for each in measurements]
    return {
        "measurements.f8": b"".join(each.counts.astype("<f8").tobytes() for each in measurements),
        "variances.f8": b"".join(each.astype("<f8").tobytes() for each in variances),
    }


class Archive:
    """Made by `opened`. The kernels check no bounds, so every position and code is checked as it is read."""

    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        self._archive, self._path = archive, path
        self.manifest = json.loads(self.text("manifest.json"))
        require(isinstance(self.manifest, dict) and isinstance(self.manifest["version"], int))

    def check_version(self, newest: int) -> None:
        if (version := self.manifest["version"]) > newest:
            raise RefusedError(
                f"{self._path} has format version {version}, which is newer than this emwem's {newest}. Upgrade emwem."
            )

    def has(self, name: str) -> bool:
        return name in self._archive.namelist()

    def data(self, name: str, most: int = _MAX_BYTES) -> bytes:
        require(self._archive.getinfo(name).file_size <= most)
        return self._archive.read(name)

    def text(self, name: str) -> bytes:
        return self.data(name, _MAX_TEXT_BYTES)

    def array(self, name: str, length: int) -> NDArray[Any]:
        kind = np.dtype("<" + name.rpartition(".")[2])
        require(self._archive.getinfo(name).file_size == length * kind.itemsize)
        values = np.frombuffer(self.data(name), kind).astype(kind.newbyteorder("="))
        require(len(values) == length and np.isfinite(values).all())
        return values

    def codes(self, name: str, domain: Domain, length: int) -> Codes:
        values = self.array(name, len(domain) * length).reshape(len(domain), length)
        require((values.max(axis=1, initial=0) < domain.sizes).all())
        return values

    def measurements(self, domain: Domain, measured: Sequence[Marginal]) -> tuple[Measurement, ...]:
        require(all(is_marginal(marginal, domain) for marginal in measured))
        ends = np.cumsum([0, *map(domain.cells, measured)]).tolist()
        noisy, variances = self.array("measurements.f8", ends[-1]), self.array("variances.f8", ends[-1])
        require((variances >= 0).all())
        return tuple(
            Measurement(marginal, *(flat[start:stop].reshape(domain.shape(marginal)) for flat in (noisy, variances)))
            for marginal, start, stop in zip(measured, ends, ends[1:], strict=False)
        )

    def theta(self, name: str, domain: Domain, marginals: Sequence[Marginal]) -> tuple[Terms, NDArray[np.float32]]:
        require(all(is_marginal(term, domain) and len(term) <= _MAX_TERM_WIDTH for term in marginals))
        theta = self.array(name, sum(map(domain.cells, marginals)))
        terms = Terms.of(domain, marginals)
        require(list(terms.layout.marginals) == marginals)
        require(not marginals or all((column,) in terms.position for column in range(len(domain))))
        return terms, theta


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Archive]:
    """Whatever the block finds wrong with the archive is refused as damage."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield Archive(archive, path)
    except (FileNotFoundError, NotADirectoryError):
        raise RefusedError(f"There is no release at {path}. Give the folder that `emwem release` wrote.") from None
    except PermissionError:
        raise RefusedError(f"{path} may not be read. Check its permissions.") from None
    except RefusedError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        OSError,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
        RuntimeError,
        OverflowError,
    ):
        raise RefusedError(f"{path} is damaged, or is not an emwem model. Restore it from a copy.") from None


def is_marginal(columns: Marginal, domain: Domain) -> bool:
    return bool(columns) and list(columns) == sorted(set(columns)) and columns[0] >= 0 and columns[-1] < len(domain)


def require(condition: object) -> None:
    if not condition:
        raise ValueError
