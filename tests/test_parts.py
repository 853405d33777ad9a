"""Which files are a table's parts: each layout gives the true table, or is refused by name."""

import gzip
import json
import os
import string

import pytest

from tables import compile_error, write

WRONG = "src,dst\n99,99\n"


def part(number):
    """A table whose one edge starts at `number`."""
    return f"src,dst\n{number},0\n"


def parts(*names):
    return {f"edges/{name}": part(number) for number, name in enumerate(names)}


def files_key(*patterns):
    return {"graph.yaml": f"edges: [{{files: {json.dumps(patterns)}}}]"} if patterns else {}


def numbers(read_graph, folder):
    return [src for src, _ in read_graph(folder).edges]


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


TWO_PARTS = parts("part-0.csv", "part-1.csv")
WAYS = [(), ("edges/*",), ("**/part*",)]
UNFINISHED = [
    *(f"{{}}.csv.{ending}" for ending in ["tmp", "TMP", "_COPYING_", "crdownload", "part", "partial"]),
    *(f"{{}}.csv.{ending}" for ending in ["inprogress", "filepart", "!qB", "8A3fD2e1"]),
    "{}.tmp",
    "{}.csv.download/{}.csv",
    ".{}.csv.Xb3kQz",
    ".{}.csv.tmp",
    ".{}.inprogress.6d2f0c1e-77",
]


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_what_is_surely_not_the_table_is_passed_over(way, tmp_path, read_graph):
    copies = ["part-1.csv.bak", "part-1.bak", "part-1.csv.orig", "part-1.csv.old", "part-1.csv~", "part-1.csv.~2~"]
    by_editors = [".part-1.csv.swp", "part-1.csv.swp", "#part-1.csv#", "~$part-1.csv", ".~lock.part-1.csv#"]
    by_systems = ["._part-7.csv", ".DS_Store", "Thumbs.db", "desktop.ini", ".part-7.csv.crc", "_SUCCESS._COPYING_"]
    notes = ["README", "README.txt", "readme.md.part", "LICENSE", "SHA256SUMS", "part-1.csv.md5", "export.py"]
    names = [*copies, *by_editors, *by_systems, *notes, *(name.replace("{}", "part-1") for name in UNFINISHED)]
    write(tmp_path, TWO_PARTS | files_key(*way) | {f"edges/{name}": WRONG for name in names})
    assert numbers(read_graph, tmp_path) == [0, 1]


@pytest.mark.parametrize("way", [(), ("edges/*.csv",)], ids=str)
@pytest.mark.parametrize("name", UNFINISHED)
def test_an_unfinished_part_with_no_finished_twin_stops_the_compile(name, way, tmp_path):
    name = name.replace("{}", "part-2")
    message = compile_error(write(tmp_path, TWO_PARTS | files_key(*way) | {f"edges/{name}": WRONG}))
    assert f"edges/{name.partition('/')[0]}: this is an unfinished file, and there is no finished `part-2" in message


@pytest.mark.parametrize("way", [(), ("edges/*.csv",), ("edges/part-0.csv", "edges/part-2.csv")], ids=str)
@pytest.mark.parametrize(
    ("contents", "beside", "expected"),
    [("", "part-2.csv.part", "this is an unfinished file"), (WRONG, "part-2.csv.aria2", "this shows that `part-2")],
    ids=["Firefox", "aria2"],
)
def test_a_download_under_its_final_name_is_not_finished(contents, beside, expected, way, tmp_path):
    write(tmp_path, TWO_PARTS | files_key(*way) | {"edges/part-2.csv": contents, f"edges/{beside}": WRONG})
    assert f"edges/{beside}: {expected}" in compile_error(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        *["part-1 (1).csv", "part-1(2).csv", "part (1).csv", "part-1 - Copy.csv", "part-1 - Kopie.csv", "part-1 2.csv"],
        *["part-1 copy.csv", "Copy of part-1.csv", "part-1 (Ana's conflicted copy).csv", "part-1_copy_1.csv"],
        *["part-1_old.csv", "old_part-1.csv", "part-1_v2.csv", "part-1.bak.csv", "part-2.tmp.csv", "tmpk3j_9x.csv"],
        *["part-1.csv.1", "part-1.csv_old", "part-1.csv.2024-01-31", "part-2.csv.unheard-of", "part-2.csv.bak"],
        *["part-1.tsv", "part-1.csv.gz", "notes.txt", "notes", "nohup.out", "schema.json", "2.part"],
        *["backup/part-0.csv", "tmp/part-2.csv", "old/part-0.csv"],
    ],
)
def test_a_file_that_may_or_may_not_be_a_part_is_refused_by_name(name, tmp_path):
    message = compile_error(write(tmp_path, TWO_PARTS | {f"edges/{name}": part(1)}))
    assert name.partition("/")[0] in message and "move it away, or if it is part of the table, list it" in message


@pytest.mark.parametrize("way", [(), ("edges/*/*.csv",), ("**/*.csv",)], ids=str)
@pytest.mark.parametrize("copy", ["day=1.bak", "day=1.old", "day=1 (1)", "day=1 copy", "day=1_tmp"])
def test_a_copy_of_a_partition_is_refused(copy, way, tmp_path):
    write(tmp_path, parts("day=1/0.csv", f"{copy}/0.csv") | files_key(*way))
    assert f"edges/{copy}: it is named like a copy of `day=1`" in compile_error(tmp_path)


def test_a_twin_in_another_format_does_not_finish_a_part(tmp_path):
    write(tmp_path, parts("0.tsv", "0.csv", "1.tsv", "1.csv.tmp") | files_key("edges/*.csv"))
    assert "edges/1.csv.tmp: this is an unfinished file" in compile_error(tmp_path)


def test_parts_that_all_have_a_strange_addition_are_refused(tmp_path):
    write(tmp_path, parts("0.csv.fetching", "1.csv.fetching"))
    assert "edges/0.csv.fetching: something has been added to its ending" in compile_error(tmp_path)


def test_what_may_be_a_document_or_a_part_is_refused(tmp_path):
    refusal = compile_error(write(tmp_path, parts("links.ca", "links.md", "links.ny")))
    assert "links.md: it is named like a document or a program, but also like the parts" in refusal


def test_a_name_is_escaped_in_a_refusal(tmp_path):
    assert "edges/a\\u001b.tmp: this is" in compile_error(write(tmp_path, TWO_PARTS | {"edges/a\x1b.tmp": ""}))


NAMINGS = {
    "Hive": ["000000_0", "000000_0_copy_1", "000000_0_copy_2", "000001_0"],
    "Hive, Impala and Spark": ["000000_0", "a4f_data.0.", "part-00000-1f.c000", "part-00000-2e-c000.csv"],
    "Dask": ["0.part", "1.part", "10.part", "2.part"],
    "Beam": ["edges.csv-00000-of-00002", "edges.csv-00001-of-00002"],
    "split": ["xaa", "xab"],
    "split, numbered": ["edges.csv.00", "edges.csv.01"],
    "split, far": [f"edges.m{letter}" for letter in string.ascii_lowercase],
    "SNAP": ["0.edges", "107.edges"],
    "Windows": ["part (1).csv", "part (2).csv"],
    "people": ["authors.csv", "edges.csv", "edges_2.csv", "edges_rev.csv", "more.txt", "readme_links.csv"],
    "places": ["new_york.csv", "old.csv", "temp.csv", "york.csv", "é.csv"],
    "a suspect word in all": ["backup-0.csv", "backup-1.csv"],
    "values": ["k=Congo/0", "k=Congo (Kinshasa)/0", "k=a.csv/0", "k=a.tmp/0", "k=a.tsv/0", "k=backup/0"],
    "sites": ["acme.sh/0.csv", "license/0.csv"],
    "dated changes": ["base_20240101/0.csv", "delta_20240102_20240131/0.csv"],
    "a compacted Hive table": ["base_0000005/000000_0", "base_0000005/000001_0"],
}


@pytest.mark.parametrize("naming", NAMINGS)
def test_parts_are_read_in_name_order_however_they_are_named(naming, tmp_path, read_graph):
    names = NAMINGS[naming]
    assert numbers(read_graph, write(tmp_path, parts(*names))) == list(range(len(names)))


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["edges/a.csv", "edges/a (1).csv", "edges/b.tmp"], [0, 1, 2]),
        (["edges/*.bak"], [3]),
        (["edges/[cd].{csv,links}"], [4, 5]),
        (["edges/a*).csv"], [1]),
        (["{edges/c,other/e}*.csv"], [4, 6]),
    ],
)
def test_what_the_user_spells_out_is_read(patterns, expected, tmp_path, read_graph):
    files = parts("a.csv", "a (1).csv", "b.tmp", "a.csv.bak", "c.csv", "d.links") | {"other/e.csv": part(6)}
    assert numbers(read_graph, write(tmp_path, files | files_key(*patterns))) == expected


def test_a_glob_is_not_stopped_by_what_it_does_not_select(tmp_path, read_graph):
    others = ["edges/nodes-0.csv.tmp", "edges/part-2.csv.bak", "edges/x.json", "tmp/x.csv", "other/_delta_log/0.json"]
    write(tmp_path, TWO_PARTS | files_key("**/part-*.csv") | dict.fromkeys(others, WRONG))
    assert numbers(read_graph, tmp_path) == [0, 1]


@pytest.mark.parametrize("name", ["2.parquet", "2.PQ", "2.arrow", "2.arrows", "2.feather", "2.csv.gz", "2.tsv.zst"])
def test_a_binary_part_of_no_bytes_is_refused(name, tmp_path):
    message = compile_error(write(tmp_path, TWO_PARTS | {f"edges/{name}": ""}))
    assert f"edges/{name}: cannot be read as " in message and "it has no bytes" in message


def test_a_text_part_may_be_empty(tmp_path, read_graph):
    write(tmp_path, TWO_PARTS | {"edges/000000_0": "", "edges/2.csv": "", "edges/3.csv.gz": gzip.compress(b"")})
    assert numbers(read_graph, tmp_path) == [0, 1]


# What marks each format, the folder of its parts, and how it is named.
LOGGED = {
    "Delta": ("_delta_log/00000000000000000000.json", "day=1", "a Delta or Hudi table"),
    "Hudi": (".hoodie/hoodie.properties", "2024/01/31", "a Delta or Hudi table"),
    "Iceberg": ("metadata/00001-5d1c.metadata.json", "data/day=1", "an Iceberg table"),
    "streaming": ("_spark_metadata/0", "day=1", "a Spark streaming job"),
    "ACID": ("delta_0000006_0000006_0000/000000_0", "base_0000005", "`base_0000005` shows a Hive ACID table"),
}


@pytest.mark.parametrize("way", ["table", "subfolder", "glob", "file", "folder link", "file link", "graph inside"])
@pytest.mark.parametrize("name", LOGGED)
def test_a_table_with_a_log_is_refused_however_it_is_reached(name, way, tmp_path):
    mark, subfolder, expected = LOGGED[name]
    table = write(tmp_path / "lake/table", {mark: WRONG, f"{subfolder}/0.csv": part(0)})
    graph, inner = tmp_path / "graph", table / subfolder
    if way == "folder link":
        link(graph / "edges", inner)
    elif way == "file link":
        link(graph / "edges/0.csv", inner / "0.csv")
    elif way == "graph inside":
        graph = write(inner, files_key("0.csv"))
    else:
        path = {"table": table, "subfolder": inner, "glob": tmp_path / "lake/**/*.csv", "file": inner / "0.csv"}[way]
        write(graph, files_key(str(path)))
    message = compile_error(graph)
    assert f"lake/table: {expected}" in message and "write it out as plain Parquet" in message


def test_folders_that_are_merely_called_data_and_metadata_are_read(tmp_path, read_graph):
    write(tmp_path, {"data/0.csv": part(0), "metadata/columns.json": "{}"} | files_key("data"))
    assert numbers(read_graph, tmp_path) == [0]


WORK = ["_temporary", ".spark-staging-5d1c", ".hive-staging_hive_2024-01-31_1", "_started_77"]


@pytest.mark.parametrize("way", [(), ("edges/day=1",), ("edges/*/*.csv",), ("edges/day=1/*.csv",), ("link",)], ids=str)
@pytest.mark.parametrize("work", WORK)
def test_a_job_that_has_not_committed_is_refused(work, way, tmp_path):
    write(tmp_path, parts("day=1/0.csv", f"{work}/day=2/1.csv") | files_key(*way))
    link(tmp_path / "link", "edges/day=1")
    assert f"edges/{work}: a job is still writing this table" in compile_error(tmp_path)


def test_a_glob_does_not_miss_a_folder_that_has_no_part_yet(tmp_path):
    write(tmp_path, parts("1/0.csv", "2/_temporary/0/0.csv") | files_key("edges/*/*.csv"))
    assert "edges/2/_temporary: a job is still writing" in compile_error(tmp_path)


def test_a_job_that_writes_the_whole_graph_is_refused_until_it_commits(tmp_path, read_graph):
    write(tmp_path, TWO_PARTS | {"_temporary/0/edges/part-2.csv": WRONG})
    assert "_temporary: a job is still writing" in compile_error(tmp_path)
    assert numbers(read_graph, write(tmp_path, {"edges/_SUCCESS": ""})) == [0, 1]


def write_in_order(folder, *names):
    """Gives `edges` these files and folders, each a second newer than the one before."""
    for second, name in enumerate(names):
        write(folder, {f"edges/{name}": part(0)})
        os.utime(folder / "edges" / name.partition("/")[0], (second, second))
    return folder


def test_the_last_commit_is_read_until_another_job_changes_the_parts(tmp_path, read_graph):
    assert numbers(read_graph, write_in_order(tmp_path / "a", "0.csv", "_SUCCESS", "_temporary/1.csv")) == [0]
    assert numbers(read_graph, write_in_order(tmp_path / "b", ".spark-staging-1/1.csv", "0.csv", "_SUCCESS")) == [0]
    assert "_temporary: a job" in compile_error(write_in_order(tmp_path / "c", "_SUCCESS", "0.csv", "_temporary/1"))
    assert "staging-1: a job" in compile_error(write_in_order(tmp_path / "d", "0", "_SUCCESS", ".spark-staging-1/1"))


@pytest.mark.parametrize("way", [(), ("edges/**/*.csv",)], ids=str)
@pytest.mark.parametrize(
    ("links", "expected"),
    [
        ({"latest.csv": "a/0.csv"}, "edges/latest.csv: a symbolic link makes this the same file as edges/a/0.csv"),
        ({"latest": "a"}, "edges/latest/0.csv: a symbolic link makes this the same file as edges/a/0.csv"),
        ({"a/loop": "."}, "edges/a/loop: this link leads back to edges/a"),
        ({"a/up": "../.."}, "edges/a/up: this link leads back to"),
        ({"a/to-b": "../b", "b/to-a": "../a"}, "edges/a/to-b/to-a: this link leads back to edges/a"),
        ({f"{level}/{name}": f"../{level + 1}" for level in range(9) for name in "uvwxyz"}, "links lead here in over"),
    ],
    ids=["file", "folder", "loop", "loop above", "two loops", "fan"],
)
def test_links_that_repeat_rows_are_refused(links, expected, way, tmp_path):
    write(tmp_path, parts("a/0.csv", "b/1.csv", "9/2.csv") | files_key(*way))
    for name, target in links.items():
        link(tmp_path / "edges" / name, target)
    assert expected in compile_error(tmp_path)


def test_links_into_a_store_of_blobs_are_read(tmp_path, read_graph):
    write(tmp_path, {"blobs/9f": part(0), "blobs/1c": part(1), "blobs/e3": ""})
    for number, blob in enumerate(["9f", "1c", "e3", "e3"]):
        link(tmp_path / f"edges/{number}.csv", f"../blobs/{blob}")
    assert numbers(read_graph, tmp_path) == [0, 1]


def test_a_glob_does_not_pass_over_parts_that_lie_too_deep(tmp_path):
    write(tmp_path, parts("0.csv", "d/" * 12 + "1.csv") | files_key("edges/**/*.csv"))
    assert "folders are nested past the limit of 12" in compile_error(tmp_path)
