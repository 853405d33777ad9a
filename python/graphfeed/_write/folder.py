"""Writes a graph's files, and replaces a folder only if none of the user's work is in it.

Each file holds a checksum of its name and its other bytes, so an edited, renamed or copied one is the user's.
"""

import mmap
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa

from graphfeed._errors import BadArgument
from graphfeed._write.arrays import Table
from graphfeed._write.description import tables_if_unedited
from graphfeed._write.swap import clear_abandoned, replacing

_ROW_GROUP_BYTES = 32 << 20
_MARK = "Checksum of graphfeed.write_graph: "
_BLANK_CHECKSUM = "00000000"
_SIGNATURE_WITHOUT_CHECKSUM = "Written by graphfeed.write_graph."


@contextmanager
def draft_folder(folder: Path) -> Iterator[Path]:
    """A folder beside `folder`, which takes its place if all goes well."""
    clear_abandoned(folder)
    listing = _listing(folder)
    _refuse_users_files(folder)
    with replacing(folder) as draft:
        draft.mkdir()
        yield draft
        if _listing(folder) != listing:  # A large graph takes minutes to write.
            _refuse_users_files(folder)


def write_table(table: Table, file: Path) -> None:
    with table_writer(file) as append:
        append(table)


@contextmanager
def table_writer(file: Path) -> Iterator[Callable[[Table], None]]:
    """Takes a table in parts: at least one, and all with the same columns."""
    import pyarrow.parquet as pq

    with ExitStack() as stack:
        writer = None

        def append(table: Table) -> None:
            nonlocal writer
            arrow = _to_arrow(table)
            if writer is None:
                writer = stack.enter_context(pq.ParquetWriter(file, arrow.schema, compression="zstd"))
                writer.add_key_value_metadata({"graphfeed": _MARK + _BLANK_CHECKSUM})
            elif not arrow.num_rows:
                return
            writer.write_table(arrow, row_group_size=max(1, _ROW_GROUP_BYTES * arrow.num_rows // max(arrow.nbytes, 1)))

        yield append
    _fill_in_checksum(file)


def _to_arrow(table: Table) -> pa.Table:
    columns = {}
    for name, values in table.items():
        try:
            flat = pa.array(values.reshape(-1))
        except pa.ArrowException as error:
            raise BadArgument(f"the column `{name}` cannot be written ({error}); make it numbers or text") from None
        columns[name] = flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])
    fields = [pa.field(name, columns[name].type, metadata=dict(table[name].dtype.metadata or {})) for name in table]
    return pa.table(columns, schema=pa.schema(fields))


def write_description(text: str, file: Path) -> None:
    file.write_text(f"# {_MARK}{_BLANK_CHECKSUM}\n{text}", encoding="utf-8")
    _fill_in_checksum(file)


def _checksum(file: Path) -> tuple[int, bytes, bytes] | None:
    """Where the file's checksum is, what it says, and what it should say. None if the file has none."""
    if not file.stat().st_size:
        return None
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        if (mark_at := contents.rfind(_MARK.encode())) < 0:
            return None
        start = mark_at + len(_MARK)
        end = start + len(_BLANK_CHECKSUM)
        with memoryview(contents) as view:
            checksum = zlib.crc32(view[end:], zlib.crc32(view[:start], zlib.crc32(bytes(Path(file.name)))))
        return start, contents[start:end], b"%08x" % checksum


def _fill_in_checksum(file: Path) -> None:
    found = _checksum(file)
    assert found is not None
    start, _, checksum = found
    with file.open("r+b") as stream:
        stream.seek(start)
        stream.write(checksum)


def _listing(folder: Path) -> dict[str, tuple[int, int]]:
    statuses = {file.name: file.lstat() for file in folder.iterdir()} if folder.is_dir() else {}
    return {name: (status.st_size, status.st_ctime_ns) for name, status in statuses.items()}


def _refuse_users_files(folder: Path) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise BadArgument(f"{folder} is a file that write_graph did not write; remove it, or choose another path")
    if names := sorted(file.name for file in folder.iterdir() if not _is_as_written(file)):
        shown = ", ".join(names[:5]) + (" and more" if len(names) > 5 else "")
        raise BadArgument(
            f"{folder} holds files that write_graph did not write, or that were edited since: {shown}; "
            "move them away and put back what you need afterwards, or choose another path"
        )


def _is_as_written(file: Path) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    try:
        if not any(map(file.match, ("graph.yaml", "graphs.parquet", "nodes*.parquet", "edges*.parquet"))):
            return False
        if found := _checksum(file):
            return found[1] == found[2]
        return _has_written_form(file)
    except (OSError, UnicodeError, pa.ArrowException):
        return False


def _has_written_form(file: Path) -> bool:
    """Folders from before there were checksums can be judged only by their form."""
    import pyarrow.parquet as pq

    if file.name == "graph.yaml":
        header = f"# {_SIGNATURE_WITHOUT_CHECKSUM}\n"
        listed = tables_if_unedited(file.read_bytes().decode(), header, ".parquet", may_have_reverse=False)
        return listed is not None and {table.name for table in file.parent.glob("*-*.parquet")} <= listed
    _, dash, number = file.stem.partition("-")
    if not (number.isdigit() if dash else file.stem in ("nodes", "edges")):
        return False
    # A table that was read, changed and saved keeps the signature, but by default not the compression.
    about = pq.read_metadata(file)
    is_zstd = all(about.row_group(group).column(0).compression == "ZSTD" for group in range(about.num_row_groups))
    return is_zstd and bool((about.metadata or {}).get(b"graphfeed") == _SIGNATURE_WITHOUT_CHECKSUM.encode())
