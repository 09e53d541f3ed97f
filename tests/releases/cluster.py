"""A stopped cluster as one small file. Its databases share most of their files, which are kept once."""

import functools
import hashlib
import io
import lzma
import os
import subprocess
import tarfile
from pathlib import Path

from tests.harness import Database, Server, major_version, source_bin

SETTINGS = {
    "wal_segment_mb": 1,
    "shared_buffers": "32MB",
    "max_replication_slots": 40,
    "autovacuum": "off",  # a scene is restored without the files of the others' databases
    "full_page_writes": "off",
    "wal_recycle": "off",
}
# They name the machine, or are made again.
LEFT_OUT = {"postmaster.opts", "tests.conf", "pg_internal.init"}
FIRST_USER_OID = 16384


def pack(server: Server, archive: Path) -> None:
    server.stop()
    first_names: dict[bytes, str] = {}
    with tarfile.open(archive, "w:xz", preset=9 | lzma.PRESET_EXTREME) as tar:
        # Files of one name are much alike, so they go side by side.
        for path in sorted(server.data.rglob("*"), key=lambda path: (path.name, path)):
            if path.name in LEFT_OUT:
                continue
            member = tarfile.TarInfo(str(path.relative_to(server.data)))
            content = b"" if path.is_dir() else path.read_bytes()
            if path.is_dir():
                member.type = tarfile.DIRTYPE
            elif (
                first := first_names.setdefault(hashlib.sha256(content).digest(), member.name)
            ) != member.name:
                member.type, member.linkname = tarfile.LNKTYPE, first
            else:
                member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def unpack(archive: Path, database_oids: list[int]) -> Server:
    """A server that is not yet started, in which only these databases and `postgres` can be used."""
    files = _read(archive)
    server = Server(_bin_of(int(files["PG_VERSION"])), **SETTINGS)
    server.data.mkdir(0o700)
    for name, content in sorted(files.items()):
        top, oid, *_ = f"{name}/0".split("/")
        if top == "base" and int(oid) >= FIRST_USER_OID and int(oid) not in database_oids:
            continue
        if content is None:
            (server.data / name).mkdir()
        else:
            (server.data / name).write_bytes(content)
    owner = server.folder.stat()
    for path in server.data, *server.data.rglob("*"):
        os.chown(path, owner.st_uid, owner.st_gid)
    return server


def suit_minor_version(database: Database) -> None:
    """Later minor versions give columns an option, which an earlier one dumps but cannot restore."""
    if b"pg_attver" not in (database.server.bin / "postgres").read_bytes():
        database.sql("update pg_attribute set attoptions = null where attoptions::text ~ 'pg_attver'")


@functools.cache
def _read(archive: Path) -> dict[str, bytes | None]:
    """The content of each file, and None for each folder."""
    files: dict[str, bytes | None] = {}
    with tarfile.open(archive) as tar:
        for member in tar:
            files[member.name] = (
                tar.extractfile(member).read() if member.isreg() else files.get(member.linkname)
            )
    return files


@functools.cache
def _bin_of(version: int) -> Path:
    for folder in source_bin(), Path(f"/usr/lib/postgresql/{version}/bin"):
        if (folder / "postgres").exists() and major_version(folder) == version:
            return folder
    script = Path(__file__).parents[2] / "scripts/get-postgres"
    return Path(subprocess.check_output([script, str(version)], text=True).strip())
