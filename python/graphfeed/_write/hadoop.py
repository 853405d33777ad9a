"""Replaces a folder that Spark wrote, if none of the user's work is in it, so that its path always holds a graph.

HDFS cannot swap two folders, but it can replace a file. So there the new tables move in beside the old ones, under
names of their own, and the graph changes when graph.yaml does.
"""

import re
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from graphfeed._errors import BadArgument
from graphfeed._write.description import tables_if_unedited
from graphfeed._write.swap import clear_abandoned, replacing

_NUMBERED = "numbered: true\n"
_HEADER_WITHOUT_CHECKSUM = f"# Written by graphfeed.spark.write_graph.\n{_NUMBERED}"
_REPLACES = "# Replaces the tables with the checksums: "
_PART = re.compile(r"(?P<table>[^/]+)/(_SUCCESS|part-\d+-(?P<job>[0-9a-f-]{36})[^/]*\.parquet)")
_OBJECT_STORE = re.compile(r"(s3[an]?):/", re.IGNORECASE)
_TABLE_WITH_SUFFIX = re.compile(r"(nodes|edges|graphs)-\d+-[0-9a-f]{32}")


class Draft(NamedTuple):
    folder: str
    table_suffix: str  # Each table's name must end in it.


def replace_folder(spark: SparkSession, folder: str, write_tables: Callable[[Draft], str]) -> None:
    """`write_tables` fills the draft, and returns the text of graph.yaml that lists its tables."""
    _refuse_object_store(folder)  # Hadoop would first fail for want of its connector, or ask the store.
    files, path = _hadoop_path(spark, folder)
    _refuse_object_store(files.getUri().toString())  # It may be the default file system.
    with (_local_draft if files.getUri().getScheme() == "file" else _remote_draft)(spark, path) as draft:
        text = _NUMBERED + write_tables(draft)
        old_sizes = _refuse_users_files(spark, folder)  # Again, since writing may take hours.
        if draft.table_suffix:
            text = _REPLACES + " ".join(_table_checksum(name, old_sizes) for name in _tables(old_sizes)) + "\n" + text
        sizes = {name: size for name, size in _file_sizes(spark, draft.folder).items() if "/" in name}
        _write_text(spark, f"{draft.folder}/graph.yaml", _checksum_line(text, sizes) + text)


def _refuse_object_store(url: str) -> None:
    if found := _OBJECT_STORE.match(url):
        raise BadArgument(
            f"write_graph cannot write to {found[1]}://, where a folder cannot be renamed and so cannot appear whole; "
            "write to HDFS or a shared disk, and copy the folder to a new prefix with `hadoop distcp` or `aws s3 sync`"
        )


@contextmanager
def _local_draft(spark: SparkSession, path: Any) -> Iterator[Draft]:
    folder = Path(path.toUri().getPath()).resolve()
    clear_abandoned(folder)
    _refuse_users_files(spark, path.toString())
    with replacing(folder) as draft:
        yield Draft(f"file:{draft}", "")


@contextmanager
def _remote_draft(spark: SparkSession, path: Any) -> Iterator[Draft]:
    folder, token = path.toString(), uuid.uuid4().hex
    files, draft = _hadoop_path(spark, f"{folder}.draft-{token}")
    _refuse_users_files(spark, folder)
    try:
        # With no locks, a live writer's draft looks like a dead one's. So the latest writer removes all others. Spark
        # would make such a draft again and fill in half of it, which the loss of this file gives away.
        mark = draft.suffix("/_writing")
        _write_text(spark, mark.toString(), "")
        for other in _names(files, path.getParent()):
            if re.fullmatch(re.escape(path.getName()) + r"\.draft-[0-9a-f]{32}", other) and other != draft.getName():
                files.delete(path.suffix(other.removeprefix(path.getName())), True)
        _remove_leftovers(spark, folder)

        is_first = not files.exists(path) or not _names(files, path)
        try:
            yield Draft(draft.toString(), "" if is_first else f"-{token}")
        finally:
            if not files.delete(mark, False):
                raise OSError(f"{folder}: another write_graph to this path began meanwhile, so this one is given up")
        if is_first:
            _rename(spark, draft, path)
            return
        for name in sorted(_names(files, draft), key=lambda name: name == "graph.yaml"):
            _rename(spark, draft.suffix(f"/{name}"), path.suffix(f"/{name}"))
        _remove_leftovers(spark, folder, only_replaced=True)
    finally:
        files.delete(draft, True)


def _hadoop_path(spark: SparkSession, text: str) -> tuple[Any, Any]:
    """Hadoop's FileSystem and Path. PySpark has no public way to rename a folder or to write one file."""
    path = spark._jvm.org.apache.hadoop.fs.Path(text)
    files = path.getFileSystem(spark._jsparkSession.sessionState().newHadoopConf())
    return files, files.makeQualified(path)


def _names(files: Any, folder: Any) -> list[str]:
    return [status.getPath().getName() for status in files.listStatus(folder)]


def _rename(spark: SparkSession, source: Any, target: Any) -> None:
    """Replaces a file or an empty folder in one step, which FileSystem's own `rename` does not."""
    hadoop = spark._jvm.org.apache.hadoop.fs
    options = spark.sparkContext._gateway.new_array(hadoop.Options.Rename, 1)
    options[0] = hadoop.Options.Rename.OVERWRITE
    context = hadoop.FileContext.getFileContext(target.toUri(), spark._jsparkSession.sessionState().newHadoopConf())
    context.rename(source, target, options)


def _write_text(spark: SparkSession, file: str, text: str) -> None:
    files, path = _hadoop_path(spark, file)
    stream = files.create(path)
    try:
        stream.write(bytearray(text.encode()))
    finally:
        stream.close()


def _read_text(spark: SparkSession, file: str) -> str:
    files, path = _hadoop_path(spark, file)
    stream = files.open(path)
    try:
        return bytes(spark._jvm.org.apache.commons.io.IOUtils.toByteArray(stream)).decode(errors="replace")
    finally:
        stream.close()


def _file_sizes(spark: SparkSession, folder: str) -> dict[str, int]:
    """Every file below `folder`, by its path from there. Hadoop's own checksums come and go as a folder is copied."""
    files, path = _hadoop_path(spark, folder)
    sizes, folders = {}, [("", path)]
    while folders:
        prefix, path = folders.pop()
        for status in files.listStatus(path):
            name = status.getPath().getName()
            if status.isDirectory():
                folders.append((f"{prefix}{name}/", status.getPath()))
            elif not (name.startswith(".") and name.endswith(".crc")):
                sizes[prefix + name] = status.getLen()
    return sizes


def _checksum_line(text: str, part_sizes: dict[str, int]) -> str:
    """The first line of graph.yaml. It covers the rest of that file, and the other files' names and sizes."""
    checksum = zlib.crc32(f"{text}{sorted(part_sizes.items())}".encode())
    return f"# Checksum of graphfeed.spark.write_graph: {checksum:08x}\n"


def _tables(sizes: dict[str, int]) -> list[str]:
    return sorted({name.partition("/")[0] for name in sizes if "/" in name})


def _table_checksum(table: str, sizes: dict[str, int]) -> str:
    parts = sorted(item for item in sizes.items() if item[0].startswith(f"{table}/"))
    return f"{zlib.crc32(str(parts).encode()):08x}"


def _leftovers(text: str, sizes: dict[str, int], only_replaced: bool = False) -> set[str]:
    """The tables that a killed writer had moved in and not yet listed, or had replaced and not yet removed."""
    replaced = text.partition(f"\n{_REPLACES}")[2].partition("\n")[0].split()
    return {
        table
        for table in _tables(sizes)
        if f'"{table}"' not in text
        and (_table_checksum(table, sizes) in replaced or (not only_replaced and _TABLE_WITH_SUFFIX.fullmatch(table)))
    }


def _remove_leftovers(spark: SparkSession, folder: str, only_replaced: bool = False) -> None:
    files, path = _hadoop_path(spark, folder)
    if files.exists(path.suffix("/graph.yaml")):
        sizes = _file_sizes(spark, folder)
        for table in _leftovers(_read_text(spark, f"{folder}/graph.yaml"), sizes, only_replaced):
            files.delete(path.suffix(f"/{table}"), True)


def _is_as_written(spark: SparkSession, folder: str, sizes: dict[str, int]) -> bool:
    files, path = _hadoop_path(spark, folder)
    if files.isFile(path) or "graph.yaml" not in sizes:
        return False
    try:
        text = _read_text(spark, f"{folder}/graph.yaml")
    except Py4JJavaError as error:
        # On local disk Hadoop notices an edit by itself.
        if error.java_exception.getClass().getSimpleName() == "ChecksumException":
            return False
        raise
    others = _leftovers(text, sizes) | {"graph.yaml"}
    sizes = {name: size for name, size in sizes.items() if name.partition("/")[0] not in others}
    first_line, _, rest = text.partition("\n")
    return f"{first_line}\n" == _checksum_line(rest, sizes) or _has_written_form(text, sizes)


def _has_written_form(text: str, part_sizes: dict[str, int]) -> bool:
    """Folders from before there were checksums can be judged only by their form: one job wrote each listed table."""
    tables = tables_if_unedited(text, _HEADER_WITHOUT_CHECKSUM, "", may_have_reverse=True)
    parts = [part for name in part_sizes if (part := _PART.fullmatch(name))]
    jobs = {(part["table"], part["job"]) for part in parts if part["job"]}
    return tables is not None and len(parts) == len(part_sizes) and sorted(table for table, _ in jobs) == sorted(tables)


def _refuse_users_files(spark: SparkSession, folder: str) -> dict[str, int]:
    """Returns the sizes of the folder's files, which are all write_graph's own."""
    files, path = _hadoop_path(spark, folder)
    sizes = _file_sizes(spark, folder) if files.exists(path) else {}
    if sizes and not _is_as_written(spark, folder, sizes):
        raise BadArgument(
            f"{folder} holds files that write_graph did not write, or its graph.yaml or parts were changed since; "
            "save what you need and remove the folder, or choose another path"
        )
    return sizes
