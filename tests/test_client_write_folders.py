"""`write_graph` replaces its own folders, and never the user's work."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import graphfeed
import support

PLAIN = {"src": [0], "dst": [1]}
TYPED = {("a", "to", "b"): PLAIN, ("b", "by", "a"): PLAIN}
DESCRIPTION_WITHOUT_CHECKSUM = """# Written by graphfeed.write_graph.
nodes:
  - {"type": "a", "files": "nodes-0.parquet"}
  - {"type": "b", "files": "nodes-1.parquet"}
edges:
  - {"type": "to", "from": "a", "to": "b", "files": "edges-0.parquet"}
  - {"type": "by", "from": "b", "to": "a", "files": "edges-1.parquet"}
"""


@pytest.fixture(params=["with checksums", "without checksums"])
def folder(request, tmp_path):
    folder = tmp_path / "g"
    graphfeed.write_graph(TYPED, folder)
    if request.param == "without checksums":
        for file in folder.glob("*.parquet"):
            table = pq.read_table(file).replace_schema_metadata({"graphfeed": "Written by graphfeed.write_graph."})
            pq.write_table(table, file, compression="zstd")
        (folder / "graph.yaml").write_text(DESCRIPTION_WITHOUT_CHECKSUM)
    return folder


def edit(folder, change):
    (folder / "graph.yaml").write_text(change((folder / "graph.yaml").read_text()))


def add_column(file):
    pq.write_table(pq.read_table(file).append_column("weight", pa.array([2.0])), file)


def assert_refused_and_kept(folder, name):
    before = {file: file.is_file() and file.read_bytes() for file in folder.parent.rglob("*")}
    with pytest.raises(graphfeed.Error, match=f"did not write, or that were edited since: {name};"):
        graphfeed.write_graph(TYPED, folder)
    assert {file: file.is_file() and file.read_bytes() for file in folder.parent.rglob("*")} == before


def test_an_unedited_folder_is_replaced_even_as_a_copy(folder):
    copy = shutil.copytree(folder, folder.with_name("copy"), copy_function=shutil.copyfile)
    for data in (PLAIN, TYPED, PLAIN):
        graphfeed.write_graph(data, copy)
    assert sorted(file.name for file in copy.iterdir()) == ["edges.parquet", "nodes.parquet"]
    assert sorted(file.name for file in folder.parent.iterdir()) == ["copy", "g"]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text + "# mine\n",
        lambda text: text.replace('"edges-0.parquet"', '"edges-0.parquet", "reverse": "back"'),
        lambda text: text.replace('"edges-0.parquet"', '"edges-0.parquet", time: 2'),
        lambda text: text[: text.rindex("  - ")],
        lambda text: "",
    ],
    ids=["comment", "json key", "yaml key", "removed type", "emptied"],
)
def test_an_edited_description_is_kept(folder, change):
    edit(folder, change)
    assert_refused_and_kept(folder, "graph.yaml")


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("notes.txt", lambda file: file.write_text("mine")),
        (".git", lambda file: file.mkdir()),
        ("edges.backup.parquet", lambda file: shutil.copy(file.with_name("edges-0.parquet"), file)),
        ("edges.parquet", lambda file: file.symlink_to("edges-0.parquet")),
        ("edges-0.parquet", add_column),
    ],
)
def test_an_added_or_changed_file_is_kept(folder, name, make):
    make(folder / name)
    assert_refused_and_kept(folder, name)


def test_checksums_notice_edits_that_keep_the_form(tmp_path):
    folder = tmp_path / "g"
    graphfeed.write_graph(TYPED, folder)
    edit(folder, lambda text: text.replace('"by"', '"of"'))
    pq.write_table(pq.read_table(folder / "nodes-0.parquet"), folder / "nodes-0.parquet", compression="zstd")
    assert_refused_and_kept(folder, "graph.yaml, nodes-0.parquet")


def test_a_folder_that_it_never_wrote_is_kept(tmp_path):
    support.write_random_graph(tmp_path / "theirs")
    assert_refused_and_kept(tmp_path / "theirs", "edges.parquet, nodes.parquet")


def test_a_description_that_is_added_during_the_write_is_kept(tmp_path, monkeypatch):
    def write_table(table, file):
        (tmp_path / "g/graph.yaml").write_text("edges: [{undirected: true}]")

    graphfeed.write_graph(PLAIN, tmp_path / "g")
    monkeypatch.setattr("graphfeed._write.write_table", write_table)
    with pytest.raises(graphfeed.Error, match="graph.yaml"):
        graphfeed.write_graph(PLAIN, tmp_path / "g")
    assert sorted(file.name for file in tmp_path.rglob("*")) == ["edges.parquet", "g", "graph.yaml", "nodes.parquet"]


def test_a_folder_with_a_long_name_is_written_again_with_its_permissions(tmp_path):
    folder, graph = tmp_path / ("n" * 255), {"edge_index": np.array([[0], [1]])}
    graphfeed.write_graph(graph, folder)
    folder.chmod(0o700)
    graphfeed.write_graph(graph, folder)
    assert folder.stat().st_mode & 0o777 == 0o700
