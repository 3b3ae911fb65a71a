"""Tables of text, as people save them."""

import numpy as np
import pytest

from scan_files import assert_refused, labels_of, network, scattered
from skerry.scans import label_file, read_points

POINTS = scattered(320).astype(float).round(3)
FIELDS = ["x", "y", "z", "intensity"]


def table(head, row, end="\n", mark=".", labels=None):
    """The `<` and `>` of the patterns enclose what only the labelled twin has."""
    lines = [*head, *[row] * len(POINTS)]
    cut = (lambda s: s.replace("<", "").replace(">", "")) if labels is not None else without_labels
    cells = [[f"{value:.3f}".replace(".", mark) for value in point] for point in POINTS]
    text = [cut(line) for line in lines]
    for n, values in enumerate(cells):
        label = None if labels is None else labels[n]
        text[len(head) + n] = text[len(head) + n].format(*values, n=n + 1, label=label)
    return end.join(text) + end


def without_labels(pattern):
    before, _, rest = pattern.partition("<")
    return before + rest.partition(">")[2]


FORMS = {
    "plain.csv": (["x,y,z,intensity<,label>"], "{},{},{},{}<,{label}>", {}),
    "excel.csv": (
        ["\ufeffsep=;", "Survey 12 03 2024;;;", ";;;", "X;Y;Z;Intensity<;label>"],
        "{};{};{};{}<;{label}>",
        {"end": "\r\n", "mark": ","},
    ),
    "quoted.csv": (
        ['\ufeff"name","Easting (m)","Northing (m)","Height (m)","i"<,label>'],
        '"a, ""b""\nline {n}","{}","{}","{}","{}"<,{label}>',
        {"mark": ","},
    ),
    "numbered.csv": (["id, z, y, x, intensity<,label>"], "#{n}, {2}, {1}, {0}, {3}<,{label}>", {}),
    "trailing.csv": (["x;y;z;intensity<;;label>"], "{};{};{};{};<;{label}>", {}),
    "pandas.csv": ([",x,y,z,intensity,note<,label>"], '{n},{},{},{},{},12" pipe<,{label}>', {}),
    "cloudcompare.txt": (["//X Y Z Intensity< label>", "320"], "{} {} {} {}< {label}>", {}),
    "numpy.txt": (
        ["# made in 2024", "# x y z intensity< label>"],
        "{} {} {} {}< {label}> # ok",
        {},
    ),
    "mac.xyz": (["x\ty\tz\tintensity<\tlabel>"], "{}\t{}\t{}\t{}<\t{label}>", {"end": "\r"}),
    "aligned.xyz": (
        ["X [m] Y [m] Z [m] I< label>"],
        "  {:8} {:8} {:8} {}< {label}>",
        {"mark": ","},
    ),
    "leica.pts": (["320"], "{} {} {} {} 10 20 30< {label}>", {"end": "\r\n"}),
}


@pytest.mark.parametrize(
    ("name", "encoding"),
    [*((name, "utf-8") for name in FORMS), ("excel.csv", "utf-16-le"), ("quoted.csv", "utf-16-be")],
)
def test_a_table_gains_one_column_and_nothing_else(tmp_path, name, encoding):
    head, row, settings = FORMS[name]
    path, output, labels = tmp_path / name, tmp_path / f"out-{name}", labels_of(POINTS)
    path.write_bytes(table(head, row, **settings).encode(encoding))
    assert np.array_equal(read_points(path, FIELDS), POINTS)
    assert np.array_equal(label_file(network(), path, output), labels)
    assert output.read_bytes() == table(head, row, labels=labels, **settings).encode(encoding)
    if name != "leica.pts":  # It has no header to name the column.
        label_file(network(), output, output, overwrite=True, codes=range(10, 15))
        assert output.read_bytes() == table(head, row, labels=labels + 10, **settings).encode(
            encoding
        )


def written(folder, name, text):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.csv", "1,2,3\n\n4.5,5e0,\N{MINUS SIGN}6\n\x1a", [[1, 2, 3], [4.5, 5, -6]]),
        ("a.txt", b"H\xf6he 2024\n1 2 3\n# \xe4\n4 5 6", [[1, 2, 3], [4, 5, 6]]),
        ("a.xyz", "1.5 2 3 255 0 0\n4 5 6 0 0 0\n", [[1.5, 2, 3], [4, 5, 6]]),
        ("a.pts", "1\n1 2 3\n2\n4 5 6\n7 8 9\n", [[1, 2, 3], [4, 5, 6], [7, 8, 9]]),
        ("a.csv", "z,y,x\n3,2,1\nz,y,x\n6,,NA\n", [[1, 2, 3], [np.nan, np.nan, 6]]),
        ("a.csv", "x,y,z\n,,3\n4,5,6\n", [[np.nan, np.nan, 3], [4, 5, 6]]),
        ("a.txt", '"Z","Y","X"\n3 2 1\n', [[1, 2, 3]]),
        ("a.csv", "X (ft),Y (ft),Z (mm)\n10,20,500\n", [[3.048, 6.096, 0.5]]),
        ("a.csv", "x,y,z\ncm,cm,cm\n100,200,50\n", [[1, 2, 0.5]]),
        ("a.csv", "x,y,z\n500000.123,5400000.123,1\n", [[500000.123, 5400000.123, 1]]),
        ("a.csv", "id,x,y,z\n#1,1,2,3\n# a note\nB,4,5,6\n", [[1, 2, 3], [4, 5, 6]]),
        ("a.csv", "id,x,y,z\n-,-,-,-\nA,1,2,3\nTotal,1,2,3\n", [[1, 2, 3]]),
        ("a.csv", "x;y;z\n1.512,5;5 400 000,25;3\n", [[1512.5, 5400000.25, 3]]),
        ("a.csv", "x,y,z\n", np.empty((0, 3))),
    ],
)
def test_the_points_of_a_table(tmp_path, name, text, expected):
    points = read_points(written(tmp_path, name, text), ["x", "y", "z"])
    np.testing.assert_allclose(points, expected, rtol=1e-15)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "1.5,2,3,4\n", "4 columns and no header, so they are ambiguous: .*--columns"),
        ("a.xyz", "1 2.5 3.5 4.5\n2 2.5 3.5 4.5\n", "ambiguous"),
        ("a.xyz", "1.5 2 3 4\n", "'intensity' is needed.*x, y, z, column3: .*--columns"),
        (
            "a.csv",
            "lon,lat,alt\n1,2,3\n",
            "columns are lon, lat, alt, and it is not clear which is x",
        ),
        ("a.txt", "lat lon alt\n1 2 3\n", "not clear which is x"),
        ("a.csv", "x,y,z,X\n1,2,3,4\n", "not clear which is x"),
        (
            "a.csv",
            "x,y,z\n1,5,2,5,3,5\n",
            "6 columns, and its header names 3: if it has decimal commas",
        ),
        ("a.csv", "x,y,z,i\n1,2,3,4\n1,2,3,4\n1,2,", "line 4 must have 4 cells"),
        ("a.csv", "x,y,z,i\n1,two,3,4\n1,2,3,4\n", "line 2 must have a number .* 'y', got 'two'"),
        ("a.csv", "x,y,z,i\none,two,3,4\n1,2,3,4\n", "line 2 must have a number"),
        ("a.csv", "x;y;z;i\n1,5;2,5;1.234;4\n", "line 2 must have a number with ','"),
        ("a.csv", 'x,y,z,i,note\n1,2,3,4,"open\n1,2,3,4,b\n', "line 2 opens a quote"),
        ("a.csv", "x (deg),y (deg),z,i\n1,2,3,4\n", "coordinates in 'deg'.*--units"),
        ("a.csv", "x,y,z,i\n1,b,c,d\n", "line 2 must have a number"),
        ("a.pts", "3\n1.5 2 3 4\n1 2 3 4\n", "line 1 counts 3 points, and 2 follow it"),
        ("a.txt", "Dear reader,\nthere are 3 points.\n", "no table of points"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, name, text, cause):
    assert_refused(written(tmp_path, name, text), cause)


def test_columns_are_named_by_the_user(tmp_path):
    path = written(tmp_path, "list.txt", table([], "{n},{1},{0},{2},{3},tree"))
    assert_refused(path, "6 columns, and --columns names 4", columns=FIELDS)
    assert_refused(path, "different names with x, y and z", columns=["x", "x", "z"])
    labels = label_file(network(), path, tmp_path / "out.txt", columns="_,y,x,z,intensity,_")
    assert np.array_equal(labels, labels_of(POINTS))
    np.save(tmp_path / "a.npy", POINTS[:, ::-1])
    POINTS[:, ::-1].astype("<f4").tofile(tmp_path / "a.bin")
    for name in ("a.npy", "a.bin"):
        points = read_points(tmp_path / name, FIELDS, columns=FIELDS[::-1])
        np.testing.assert_allclose(points, POINTS, rtol=1e-7)


def test_another_format_gets_exact_values_or_none(tmp_path):
    path = written(tmp_path, "a.csv", table(["x,y,z,i,t"], "{},{},{},{},1700000000123456789"))
    label_file(network(), path, tmp_path / "a.npy")
    assert set(np.load(tmp_path / "a.npy")["t"].tolist()) == {1700000000123456789}
    path = written(tmp_path, "b.csv", table(["x,y,z,i,note"], "{},{},{},{},tree"))
    assert_refused(path, "'note' .* only its own format", "b.ply")
