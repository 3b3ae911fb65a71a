"""PLY, PCD and NumPy outputs are their inputs plus the labels; other formats lose no value."""

import io
import struct

import numpy as np
import pytest
from numpy.lib.recfunctions import unstructured_to_structured

from scan_files import CORNER, FIELDS, assert_refused, labels_of, network, scattered
from scan_twins import labels_in_twin, plyfile, pypcd4
from skerry.scans import label_file, read_points

PCD = "# é\nVERSION .5\nFIELDS x y z intensity t[s]\nSIZE 4 4 4 4 4\nTYPE F F F F F\n"
PCD += "COUNT 1 1 1 1 1\nWIDTH {0}\nHEIGHT 1\nPOINTS {0}\nDATA {1}\n"
PLY = "ply\nformat {1} 1.0\ncomment Relevé aérien\nelement vertex {0}\n"
PLY += "".join(f"property float {name}\n" for name in [*FIELDS, "t[s]"]) + "end_header\n"
HEADERS = {".pcd": PCD, ".ply": PLY}
each_format = pytest.mark.parametrize("suffix", HEADERS)


@pytest.fixture
def few():
    return scattered(600)[:, [0, 1, 2, 3, 3]]


def text_of(rows, number="%.9g"):
    np.savetxt(file := io.StringIO(), rows, number)
    return file.getvalue()


def assert_twin(source, points):
    label_file(network(), source, target := source.with_stem("out"))
    np.testing.assert_array_equal(labels_in_twin(source, target), labels_of(points[:, :4]))


@each_format
def test_text_with_more_digits_than_its_type_is_labelled_and_kept(suffix, few, tmp_path):
    text = text_of(few + np.r_[CORNER + 0.123, 0, 0], "%.3f")
    (path := tmp_path / f"a{suffix}").write_bytes(
        (HEADERS[suffix].format(len(few), "ascii") + text).encode()
    )
    assert_twin(path, written := np.loadtxt(io.StringIO(text)))
    label_file(network(), path, tmp_path / "b.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "b.npy")["y"], written[:, 1])


@pytest.mark.parametrize("number", ["%.9g", "%.10f", "%.3f", "%.18e"])
def test_text_that_float32_holds_is_float32(number, few, tmp_path):
    text = text_of(few, number)
    (tmp_path / "a.pcd").write_bytes((PCD.format(len(few), "ascii") + text).encode())
    found = read_points(tmp_path / "a.pcd")
    assert found.dtype == np.float32
    np.testing.assert_array_equal(found, np.loadtxt(io.StringIO(text), np.float32))


SAVED = {
    "Latin-1": lambda text: text.encode("latin-1"),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "blank lines": lambda text: text.replace("\n", "\n\n").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
}


@each_format
@pytest.mark.parametrize("way", SAVED)
def test_text_as_people_save_it(way, suffix, few, tmp_path):
    text = HEADERS[suffix].format(len(few), "ascii") + text_of(few)
    (path := tmp_path / f"a{suffix}").write_bytes(SAVED[way](text))
    assert_twin(path, few)


@pytest.mark.parametrize(("suffix", "kind"), [(".pcd", "binary"), (".ply", "binary_little_endian")])
def test_binary_with_an_accent_and_padding(suffix, kind, few, tmp_path):
    header = HEADERS[suffix].format(len(few), kind).encode("latin-1")
    (path := tmp_path / f"a{suffix}").write_bytes(header + few.tobytes() + bytes(40))
    assert_twin(path, few)


def test_pcd_with_gaps_and_fields_of_several_values(few, tmp_path):
    header = "FIELDS x y z _ intensity h _\nSIZE 4 4 4 1 4 2 1\nTYPE F F F U F I U\n"
    header += f"COUNT 1 1 1 4 1 2 8\nPOINTS {len(few)}\nDATA binary\n"
    rows = np.random.default_rng(0).integers(0, 2**32, (len(few), 8), np.uint32).view("<f4")
    rows[:, [0, 1, 2, 4]] = few[:, :4]
    (path := tmp_path / "a.pcd").write_bytes(header.encode() + rows.tobytes())
    assert_twin(path, few)
    np.testing.assert_array_equal(read_points(path)[:, 4:], rows.view("<i2")[:, 10:12])


def test_compressed_pcd_that_does_not_shrink(few, tmp_path):
    blocks = np.split(few.T.copy().view(np.uint8).ravel(), few.nbytes // 32)
    block = b"".join(b"\x1f" + part.tobytes() for part in blocks)  # LZF's runs of plain bytes.
    header = (
        PCD.replace("t[s]", "t").replace(".5", ".7").format(len(few), "binary_compressed").encode()
    )
    (path := tmp_path / "a.pcd").write_bytes(
        header + struct.pack("<II", len(block), few.nbytes) + block + bytes(9)
    )
    assert_twin(path, few)
    label_file(network(), path, path, field="t", overwrite=True)
    np.testing.assert_array_equal(
        pypcd4.PointCloud.from_path(path).pc_data["t"], labels_of(few[:, :4])
    )


@pytest.mark.parametrize("kind", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply_with_lists_before_and_among_its_vertices(kind, few, tmp_path):
    lists = [np.arange(i % 3 + 1) for i in range(len(few))]
    rows = [("H3i", [3, 0, 1, 2])]
    rows += [(f"B{len(v)}h5f", [len(v), *v, *row]) for v, row in zip(lists, few, strict=True)]
    if kind == "ascii":
        body = "".join(text_of([values]) for _, values in rows).encode()
    else:
        order = ">" if "big" in kind else "<"
        body = b"".join(struct.pack(order + layout, *values) for layout, values in rows)
    elements = "element face 1\nproperty list ushort int corners\n"
    elements += "element vertex {0}\nproperty list uchar short views"
    header = PLY.replace("é", "e").replace("t[s]", "t").replace("element vertex {0}", elements)
    (path := tmp_path / "a.ply").write_bytes(header.format(len(few), kind).encode() + body)
    label_file(network(), path, tmp_path / "b.ply")
    label_file(network(), tmp_path / "b.ply", tmp_path / "c.ply", field="t", overwrite=True)
    result = plyfile.PlyData.read(tmp_path / "c.ply")["vertex"]
    assert [each.tolist() for each in result["views"]] == [each.tolist() for each in lists]
    np.testing.assert_array_equal(np.column_stack([result[name] for name in FIELDS]), few[:, :4])
    np.testing.assert_array_equal([result["label"], result["t"]], [labels_of(few[:, :4])] * 2)
    assert_refused(path, "the field 'views' is a list", "b.pcd")


@pytest.mark.parametrize(
    ("suffix", "kind", "count", "cause"),
    [
        (".pcd", "ascii", 2**40, "has 1099511627776 points, and its data 600"),
        (".ply", "ascii", 2**40, "has 1099511627776 points, and its data 600"),
        (".pcd", "binary", 2**40, "cut short: it has 600 of 1099511627776"),
        (".ply", "binary_big_endian", 2**40, "cannot hold the 1099511627776 rows"),
        (".pcd", "binary_compressed", 2**40, "cut short"),
        (".pcd", "ascii", 500, "has 500 points, and its data 600"),
        (".ply", "ascii", 500, "has 500 points, and its data 600"),
        (".pcd", "binary", 500, "has 500 points, and its data 600"),
        (".ply", "binary_little_endian", 500, "has 500 points, and its data 600"),
        (".pcd", "binary", -1, "line 9 must have whole numbers"),
        (".ply", "ascii", -1, "line 4 is not what a PLY header can have"),
    ],
)
def test_a_count_that_is_not_true(suffix, kind, count, cause, few, tmp_path):
    data = text_of(few).encode() if kind == "ascii" else few.tobytes()
    (path := tmp_path / f"a{suffix}").write_bytes(
        HEADERS[suffix].format(count, kind).encode() + data
    )
    assert_refused(path, cause)


def test_faces_may_be_more_than_counted_and_vertices_may_not(few, tmp_path):
    header = PLY.replace(
        "end_header", "element face 1\nproperty list uchar int corners\nend_header"
    )
    body, path = text_of(few) + "3 0 1 2\n3 1 2 3\n", tmp_path / "a.ply"
    path.write_bytes((header.format(len(few) - 1, "ascii") + body).encode())
    assert_refused(path, "has 600 points and other elements, and its data 602")
    path.write_bytes((header.format(len(few), "ascii") + body).encode())
    assert_twin(path, few)


def test_overwriting_a_field_of_text_changes_only_its_word(few, tmp_path):
    def text(last):
        rows = (
            f" {x!r}\t{y!r}  {z!r} {i!r}\t{t} # kept\r\n"
            for (x, y, z, i), t in zip(few[:, :4].tolist(), last, strict=True)
        )
        return (PCD.replace("t[s]", "t").format(len(few), "ascii") + "".join(rows)).encode()

    (path := tmp_path / "a.pcd").write_bytes(text(few[:, 4]))
    label_file(network(), path, path, field="t", overwrite=True)
    assert path.read_bytes() == text(labels_of(few[:, :4]))


@pytest.mark.parametrize("row", ["1,5 2,5 3,5 0 0", "1,2,3,4,5", "1 2 3 4", "1 2 3 4 1.#QNAN"])
def test_a_bad_line_is_named(row, few, tmp_path):
    text = PCD.format(len(few) + 1, "ascii") + text_of(few[:20]) + f"{row}\n" + text_of(few[20:])
    (tmp_path / "a.pcd").write_bytes(text.encode())
    assert_refused(tmp_path / "a.pcd", f"line 31 must have the header's 5 numbers.*got '{row}'")


@pytest.mark.parametrize("shape", [(2**40, 4), (2**62, 2**62), (0, 2**40)])
def test_a_numpy_header_that_is_not_true(shape, tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.write(bytes(64))
    assert_refused(tmp_path / "a.npy", "cut short" if shape[0] else "its shape is")


def records_of(few, *more, align=False):
    records = np.zeros(len(few), np.dtype([*((name, "f4") for name in FIELDS), *more], align=align))
    records[FIELDS] = unstructured_to_structured(few[:, :4])
    return records


@pytest.mark.parametrize(
    "store",
    [
        lambda few: np.asfortranarray(few.reshape(20, 30, 5)),
        lambda few: np.asfortranarray(records_of(few).reshape(20, 30)),
        lambda few: records_of(few, ("a", "u1"), ("b", ">f8", 2), ("c", "U3"), align=True),
        lambda few: records_of(few, ("when", "M8[s]"), ("höhe", "f2")),
    ],
)
def test_numpy_arrays_keep_their_layout(store, few, tmp_path):
    np.save(tmp_path / "a.npy", store(few))
    assert_twin(tmp_path / "a.npy", few)


@pytest.mark.parametrize("suffix", HEADERS)
def test_another_format_has_every_value_or_is_refused(suffix, few, tmp_path):
    given = records_of(few, ("pulse width", ">i8"), ("normal", "f2", 2), ("is_hit", "?"))
    given["pulse width"], given["normal"], given["is_hit"] = -(2**53), [0.1, 0.2], True
    np.save(path := tmp_path / "a.npy", given)
    label_file(network(), path, target := path.with_suffix(suffix))
    is_ply = suffix == ".ply"
    found = (
        plyfile.PlyData.read(target)["vertex"].data
        if is_ply
        else pypcd4.PointCloud.from_path(target).pc_data
    )
    assert found.dtype.names[4:] == (
        "pulse_width",
        "normal__0000",
        "normal__0001",
        "is_hit",
        "label",
    )
    assert found[0].tolist()[:-1] == (*few[0, :4], -(2**53), *given["normal"][0], 1)
    np.save(path, records_of(few, ("name", "U3")))
    assert_refused(path, "the field 'name' is <U3", f"b{suffix}")


def test_a_field_that_cannot_hold_the_labels(few, tmp_path):
    few[0, 0] = np.nan
    np.save(path := tmp_path / "a.npy", records_of(few, ("label", "i1"), ("flag", "?")))
    assert_refused(path, "cannot hold the 255 of unlabelled points", overwrite=True)
    assert_refused(path, "cannot hold the value 2", field="flag", overwrite=True)
    assert_refused(path, "the coordinate 'Z'", field="Z", overwrite=True)
