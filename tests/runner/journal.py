# SPDX-License-Identifier: GPL-2.0-only
"""What the full run has passed so far, so that it can be taken up where it stopped."""

import hashlib
from pathlib import Path
from typing import Iterable

from .passes import TOP

SOURCES = ["Kbuild", "Makefile", "include", "packaging", "src", "tests", "tools"]


def digest_of_sources() -> str:
    digest = hashlib.sha256()
    for top in SOURCES:
        for file in [TOP / top, *sorted((TOP / top).rglob("*"))]:
            if file.is_file() and "__pycache__" not in file.parts:
                digest.update(bytes(file.relative_to(TOP)) + b"\0" + file.read_bytes())
    return digest.hexdigest()


class Journal:
    """Each line has the sources' digest, since a result holds only for those."""

    def __init__(self, file: Path, digest: str):
        self.file = file
        self.prefix = f"{digest[:12]} "
        lines = file.read_text().splitlines() if file.exists() else []
        self.passed = {line.removeprefix(self.prefix) for line in lines
                       if line.startswith(self.prefix)}

    def has(self, kind: str, name: str) -> bool:
        return f"{kind}: {name}" in self.passed

    def add(self, kind: str, names: Iterable[str]) -> None:
        self.passed |= {f"{kind}: {name}" for name in names}
        self.save()

    def forget(self, kind: str, names: Iterable[str]) -> None:
        self.passed -= {f"{kind}: {name}" for name in names}
        self.save()

    def save(self) -> None:
        new = self.file.with_suffix(".new")
        new.write_text("".join(f"{self.prefix}{entry}\n" for entry in sorted(self.passed)))
        new.replace(self.file)
