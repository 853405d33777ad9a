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
    "a title": ("My edges\n\n" + CLEAN, "skip_lines: 1"),
    "totals": (CLEAN + "Total,12,2.5\n\n", "skip_last_lines: 1"),
    "names that are plainly no row": ("a,b,c\n1,2,0.5\n2,10,2\n", "src: 0, dst: 1, weight: 2"),
    "numpy's savetxt": ("".join(f"{a:.18e} {b:.18e} {w:.18e}\n" for a, b, w in [(1, 2, 0.5), (2, 10, 2)]), BY_POSITION),
    "Spark's doubles": ("src,dst,weight\n1.0,2.0,0.5\n2.0,1.0E1,2.0\n", ""),
    "Spark's quotes": ('src,note,dst,weight\n1,"a \\"b\\", c",2,0.5\n2,"\\"",10,2\n', ""),
    "a backslash before a closing quote": ('src,note,dst,weight\n1,"C:\\",2,0.5\n2,"x",10,2\n', ""),
    "quotes that quote nothing": ('src\tdst\tweight\tnote\n1\t2\t0.5\t"a\n2\t10\t2\tb"\n', "quotes: none"),
    "a stray quote in a note": ('src,dst,weight,note\n1,2,0.5,"Al" Y\n2,10,2,5" disk\n', ""),
    "a cell of several lines": ('src,dst,weight,note\n1,2,0.5,"a\n3,4,5,b"\n2,10,2,\n', "quotes: doubled"),
    "spaces and tabs": ("1 2\t0.5\n2 10\t2\n", f"delimiter: ' ', {BY_POSITION}"),
    "networkx's attributes": ("1 2 0.5 {'a': 1, 'b': 2}\n2 10 2 {'a': 1, 'b': 2}\n", f"delimiter: ' ', {BY_POSITION}"),
    "a time with a space": ("1,2,0.5,2024-01-31 12:00\n2,10,2,2024-01-31 12:00\n", BY_POSITION),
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
        ("src,dst\n" + "1,2\n" * 5 + "1,1.2E11\n", "", "line 7: `dst` is `1.2E11`, which looks like a rounded"),
        ('src,dst,note\r\n1,2,"a\r\nb"\r\n\r\n3,,c\r\n', "", "edges.csv, line 5: `dst` is null"),
        ("src,dst\n1,é\n".encode("latin-1"), "", "edges.csv, line 2: it is not UTF-8 text"),
        ("src,dst\n1,2\n1.23457E+11,2\n", "", "edges.csv, line 3: `src` is `1.23457E+11`, which looks like a rounded"),
        (CLEAN + "Total,12,2.5\n", "", "edges.csv, line 4: `src` is `Total`, which looks like a row of totals"),
        ("1,2\n3,4\n", "", "the columns are `1`, `2`. Set `src` in graph.yaml, with `header: false`"),
        ("1,2\n3,4\n", "src: 0, dst: 1", "the first line has `1` for `src`, and may be a row or a header"),
        (CLEAN, "header: false", "edges.csv, line 1: it looks like a header"),
        ("src;dst;feat\n1;2;1\n1;2;0,5\n", "", "edges.csv, line 3: `feat` is `0,5`, but must be a number such as"),
        ('src,dst,feat\n1,2,"[1, 2]"\n1,2,3\n', "", "line 2: `feat` is `[1, 2]`, but must be a number such as"),
        ('src,dst,feat\n1,2,"1, 2"\n1,2,"1, 2, 3"\n', "", "line 3: `feat` has 3 values, but another row has 2"),
        ('src,dst,feat\n1,2,"1,234"\n1,2,"0,5"\n', "", "if it is a list, set `lists: true`"),
        ('src,dst,feat\n1,2,"[1, 1e39]"\n', "", "`feat` at position 1 is `1e39`, which is too large for float32"),
        ("ana,bo\nbo,cy\n", "src: 0, dst: 1", "the first line has `ana` for `src`, and may be a row or a header"),
        ("ana,bo,0.5\nbo,cy,1\n", "src: 0, dst: 1", "may be a row or a header; set `header`"),
        ("ana,bo,?\nbo,cy,1\n", "src: 0, dst: 1, null_values: '?'", "may be a row or a header; set `header`"),
        ("0 1 {'a': 2, 'b': 5}\n", "header: false", "has both ` ` and `,`; set `delimiter`"),
        ("1 2\t5\n", "header: false", "has both ` ` and `\\t`; set `delimiter`"),
        ("1,2,a\tb\n", "header: false", "has both `,` and `\\t`; set `delimiter`"),
        ("1\t2 5\n", "header: false", "line 1: `dst` is `2 5`, which is several numbers; set `delimiter`"),
        ("1\t2,3\n", "adjacency: true", "line 1: it has `,`, but an `adjacency` line is only ids"),
        ("0 1 {}\n1 2 {'a': 2}\n", "header: false", "have networkx write the file with `data=False`"),
        ("0 1 {}\n", "adjacency: true", "line 1: it has `{`, but an `adjacency` line is only ids"),
        ("#a.py\n# GMT\n0 1 2\n", "adjacency: true", "line 1: it starts with `#`; if that is a comment, set `comment"),
        ("# From\tTo\na\tb\n", "header: false", "line 1: it starts with `#`"),
        ("0 1 2 3 4\n1 2 3 4 0\n", "header: false", "its two rows look like an `edge_index`"),
        ("src,dst\n1,2.0\nx,1.0\ny,\n", "dangling: drop", "`dst` has ids such as `1.0`, but other ids"),
        ("src,dst\n1.0,9007199254740996.0\n", "", "which looks like a rounded id"),
        (f"src,dst\n1,2\n-1,{2**63}\n", "dangling: drop", "line 3: `src` is `-1`, which is not exactly an unsigned"),
        ("1: 2 3\n", "adjacency: true", "line 1: `src` is `1:`; remove the colon"),
        ("1 2 3\n4 5\n", "header: false", "set `adjacency: true`"),
        ("src,dst,all\n1,2,3,4\n", "", "set `header: false` and `skip_lines: 1`"),
        ('src,dst,note\na,b,"x\nc,d,y\ne,f,z"\n', "", "line 2: a quote opens and takes in the rows below"),
        ('src,dst,note\na,b,"x\nc,d,5" disk\n', "", "line 2: a quote opens and takes in the rows below"),
        ('src\tdst\n"Weird Al" Y\tb\n', "", "line 2: a cell goes on after its closing quote; if no cell is quoted"),
        ('src,dst,note\n1,2,"a\\",\n3,4,b"\n', "", "can be read two ways; set `quotes`"),
        ('src,dst\n"a\\\\b,c",d\n', "", "line 2: `src` has two backslashes in quotes; set `quotes`"),
        (CLEAN + "Summe,12,2.5\n", "", "line 4: `src` is `Summe`, which looks like a row of totals"),
        ("src,dst,weight\na,b,1\nTotal,c,1\n", "", "line 3: `src` is `Total`, which looks like a row of totals"),
        ("note,src,dst\na,1,2\nTotal,1,2\n", "", "line 3: `note` is `Total`, which looks like a row of totals"),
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


@pytest.mark.parametrize(
    ("contents", "keys", "edges"),
    [
        ('src,dst\n"a \\"b\\", c",d\n', "", [('a "b", c', "d")]),
        ('src,dst\n"a\\\\b,c",d\n', "quotes: backslash", [("a\\b,c", "d")]),
        ('src\tdst\n"Weird Al" Y\t"b"\n', "quotes: none", [('"Weird Al" Y', '"b"')]),
        ("New York\tLima, Peru\n", "header: false", [("New York", "Lima, Peru")]),
        ("src,dst\n1,2\n2,1\nx,1\n", "string_ids: true", [("1", "2"), ("2", "1"), ("x", "1")]),
        ("src,dst\nmean,sum\nsum,mean\n", "skip_last_lines: 0", [("mean", "sum"), ("sum", "mean")]),
        ('src,dst\n"(0, 1)","(1, 1)"\n', "", [("(0, 1)", "(1, 1)")]),
    ],
)
def test_string_ids_keep_their_text(contents, keys, edges, tmp_path, read_graph):
    assert read_graph(write_edges(tmp_path, contents, keys)).edges == edges


@pytest.mark.parametrize(
    ("cells", "keys"),
    [
        (["0, 1", "2, 3"], ""),
        (["0.0,1.0", "2,3"], ""),
        (["[0, 1]", "[2,3]"], ""),
        (["[0. 1.]", "[ 2.\n  3.]"], ""),
        (["{0,1}", "(2, 3)"], ""),
        (["0 1", "2 3"], ""),
        (["0,1", "2,3"], "lists: true"),
    ],
)
def test_a_cell_may_hold_a_list(cells, keys, tmp_path, read_graph):
    write_edges(tmp_path, "src,dst,feat\n" + "".join(f'0,1,"{cell}"\n' for cell in cells), keys)
    feat = read_graph.batch(tmp_path, edge_columns=["feat"])[0].edges["feat"]
    assert (feat.tolist(), feat.dtype) == ([[0, 1], [2, 3]], "float32")


@pytest.mark.parametrize("keys", ["src: 0, dst: 1", "src: 0, dst: 1, header: true"])
def test_a_header_in_a_file_of_its_own_costs_no_row(keys, tmp_path, read_graph):
    write(tmp_path, {"head.csv": ":START_ID,:END_ID\n", "rows.csv": "ana,bo\nbo,cy\n"})
    write(tmp_path, {"graph.yaml": f"edges: [{{files: [head.csv, rows.csv], {keys}}}]"})
    assert "head.csv: its only line has `:start_id`, `:end_id`, but the other parts" in compile_error(tmp_path)
    write(tmp_path, {"graph.yaml": "edges: [{files: rows.csv, header: false}]"})
    assert read_graph(tmp_path).edges == [("ana", "bo"), ("bo", "cy")]


def test_an_error_prints_no_control_character(tmp_path):
    write(tmp_path, {"edges/a\x1b[2J\n.csv": "a\x1b[2J\x01b\n1\x012\x013\n"})
    assert compile_error(tmp_path).strip().isprintable()
