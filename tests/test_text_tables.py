"""CSV and TSV as people, spreadsheets and other programs save them."""

import pytest

from tables import Contents, compile_error, write

CLEAN = "src,dst,weight\n1,2,0.5\n2,10,2\n"
EXPECTED = Contents([1, 2, 10], {}, [(1, 2), (2, 10)], {"weight": [0.5, 2.0]})
BY_POSITION = "header: false, src: 0, dst: 1, weight: 2"

SAME_AS_CLEAN = {
    "CRLF": (CLEAN.replace("\n", "\r\n"), ""),
    "CR": (CLEAN.replace("\n", "\r"), ""),
    "no last line end": (CLEAN.rstrip(), ""),
    "BOM": (CLEAN.encode("utf-8-sig"), ""),
    "UTF-16 with tabs": (CLEAN.replace(",", "\t").encode("utf-16"), ""),
    "semicolons": (CLEAN.replace(",", ";"), ""),
    "Excel's sep line": ("sep=:\n" + CLEAN.replace(",", ":"), ""),
    "aligned with spaces": ("src  dst weight\n  1    2    0.5\n  2   10      2 \n", ""),
    "padding and quotes": (' Src , "DST" ,Weight\n"1", "2", 0.5\n2 ,10 ,"2"\n', ""),
    "empty rows and columns": ("\nsrc,dst,weight,,\n1,2,0.5\n,,,,\n\n2,10,2,,,\n \n", ""),
    "pandas' index and floats": (",src,dst,weight\n0,1.0,2.0,5e-1\n1,2.00,10.0,2.0\n", ""),
    "a note in Latin-1 over two lines": ('src,dst,weight,note\n1,2,0.5,"é,\n""x"""\n2,10,2,\n'.encode("latin-1"), ""),
    "comments": ("# a, b\n1\t2\t0.5\n# c\n2\t10\t2\n", f"comment: '#', {BY_POSITION}"),
    "Hive's own text": ("1\x012\x010.5\n2\x0110\x012\n\\N\x011\x01\\N\n", f"dangling: drop, {BY_POSITION}"),
    "null values": (CLEAN + "?,1,?\n1,NA,3\n", "null_values: '?', dangling: drop"),
    "commas in a TSV's values": ("1\t2\t0.5\ta,b,c,d,e\n2\t10\t2\ta,b,c,d,e\n", BY_POSITION),
    "a note whose lines hold commas": ('src,dst,weight,note\n1,2,0.5,"a\nb,c,d,e"\n2,10,2,\n', ""),
    "numbers for names": ("0,1,2\n1,2,0.5\n2,10,2\n", BY_POSITION.replace("false", "true")),
}


def write_edges(folder, contents, keys):
    return write(folder, {"edges.csv": contents, "graph.yaml": f"edges: [{{{keys}}}]"})


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_a_saved_file_reads_as_a_clean_one(form, tmp_path, read_graph):
    assert read_graph(write_edges(tmp_path, *SAME_AS_CLEAN[form]), edge_columns=["weight"]) == EXPECTED


@pytest.mark.parametrize(
    ("contents", "keys", "expected"),
    [
        (
            "My edges\n" + CLEAN,
            "",
            "line 2: split at ` ` it has 1 cells, but the first line, `My edges`, has 2; remove",
        ),
        ("# a b c\n1 2\n", "", 'if that is a comment, set `comment: "#"` in graph.yaml'),
        (CLEAN + "\n\n3,4\n", "", "edges.csv, line 6: split at `,` it has 2 cells"),
        (CLEAN + CLEAN, "", "edges.csv, line 4: it repeats the header"),
        (CLEAN + '3,"4,1\n5,6,1\n', "", "edges.csv, line 4: a quote opens and is never closed"),
        ('src\tdst\tnote\n1\t2\t"a\n3\t4\tb"\n', "", "edges.csv, line 2: a quote opens and takes in the rows below"),
        ('src,dst,note\n1,2,"a\n3,4,b\n5,6,c"\n', "", "line 2: a quote opens and takes in the rows below"),
        ("1|2|a,b,c,d\n", "header: false", "has both `,` and `|`; set `delimiter`"),
        ("from,to\n" + "1,2\n" * 5, "header: false", "line 1: `src` is `from`, but nearly all the others are integers"),
        ("src,dst\n" + "1,2\n" * 5 + "# a,b\n", "", "line 7: `src` is `# a`, but nearly all the others are integers"),
        ("src,dst\n" + "1,2\n" * 5 + "1,1.2E11\n", "", "line 7: `dst` is `1.2E11`, but nearly all the others"),
        ('src,dst,note\r\n1,2,"a\r\nb"\r\n\r\n3,,c\r\n', "", "edges.csv, line 5: `dst` is null"),
        ("src,dst\n1,é\n".encode("latin-1"), "", "edges.csv, line 2: it is not UTF-8 text"),
        ("src,dst\n1,2\n1.23457E+11,2\n", "", "edges.csv, line 3: `src` is `1.23457E+11`, which looks like a rounded"),
        (CLEAN + "Total,12,2.5\n", "", "edges.csv, line 4: `src` is `Total`, which looks like a row of totals"),
        ("1,2\n3,4\n", "", "the columns are `1`, `2`. Set `src` in graph.yaml, with `header: false`"),
        ("1,2\n3,4\n", "src: 0, dst: 1", "the first line has `1` for `src`, and may be a row or a header"),
        (CLEAN, "header: false", "edges.csv, line 1: it looks like a header"),
        ("src;dst;feat\n1;2;1\n1;2;0,5\n", "", "edges.csv, line 3: `feat` is `0,5`, but must be a number such as"),
        ('src,dst,feat\n1,2,"[1, 2]"\n', "", "line 2: `feat` is `[1, 2]`, but a cell holds one number"),
        ("src,dst,feat_0,feat_1\n1,2,3,4\n1,2,3,NA\n", "", "edges.csv, line 3: `feat_1` is `NA`"),
        ("src,dst\n1,\n", "dangling: drop", "`dangling: drop` would leave no edge"),
        (b"PK\3\4\0\0", "", "it is binary, and neither Parquet nor Arrow"),
        ("", "", "edges.csv: the table is empty"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused_by_line(contents, keys, expected, tmp_path):
    assert expected in compile_error(write_edges(tmp_path, contents, keys))


def test_a_columns_type_is_settled_over_all_its_parts(tmp_path, read_graph):
    write(tmp_path, {"edges/0.csv": "src,dst,w\n10,9,1\nNA,9,1\n", "edges/1.csv": "src,dst,w\n9,x,0.5\n"})
    edges = [("10", "9"), ("NA", "9"), ("9", "x")]
    assert read_graph(tmp_path, edge_columns=["w"]) == (["10", "9", "NA", "x"], {}, edges, {"w": [1, 1, 0.5]})


def test_a_row_of_totals_is_refused_in_a_part_of_its_own(tmp_path):
    write(tmp_path, {"edges/0.csv": CLEAN, "edges/1.csv": "src,dst,weight\nTotal,12,2.5\n"})
    assert "edges/1.csv, line 2: `src` is `Total`, which looks like a row of totals" in compile_error(tmp_path)


def test_a_table_of_one_column_may_hold_spaces(tmp_path, read_graph):
    write(tmp_path, {"nodes.csv": "id\nNew York\nLima\nOslo\n", "edges.csv": "src,dst\nLima,New York\n"})
    assert read_graph(tmp_path) == (["Lima", "New York", "Oslo"], {}, [("Lima", "New York")], {})


def test_times_and_booleans_are_read_from_text(tmp_path, read_graph):
    lines = ["1970-01-02,True", "1970-01-02 00:00:01,false", "1970-01-02T01:00:00.5+01:00,FALSE"]
    write(tmp_path, {"edges.csv": "src,dst,time,flag\n" + "".join(f"0,1,{line}\n" for line in lines)})
    times = [86_400 * 10**9 + ns for ns in (0, 10**9, 10**9 // 2)]
    assert read_graph(tmp_path, edge_columns=["time", "flag"]).edge_columns == {"time": times, "flag": [1, 0, 0]}
