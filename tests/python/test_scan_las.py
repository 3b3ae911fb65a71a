"""LAS and LAZ outputs are their inputs plus the labels, byte for byte."""

import io
import struct

import numpy as np
import pytest

import skerry as sk
from networks import scan_network
from scan_files import (
    CORNER,
    assert_refused,
    laspy,
    network,
    patch,
    scattered,
    survey,
    survey_labels,
)
from scan_twins import LasParts, labels_in_twin
from skerry.scans import label_file, read_points

lazrs = pytest.importorskip("lazrs")

CODES = [2, 1, 6, 5, 9]
both_outputs = pytest.mark.parametrize("suffix", [".las", ".laz"])
both_inputs = pytest.mark.parametrize("name", ["a.las", "a.laz"])


@pytest.fixture
def few():
    return scattered(1500)


def assert_twin(source, suffix, las):
    label_file(network(), source, target := source.with_name(f"out{suffix}"))
    np.testing.assert_array_equal(labels_in_twin(source, target), survey_labels(las))
    return target


def extended_record(user, number, data):
    return struct.pack("<2x16sHQ32s", user, number, len(data), b"") + data


@both_outputs
@pytest.mark.parametrize("form", range(11))
def test_every_point_format(form, suffix, few, tmp_path):
    (las := survey(few, form)).write(tmp_path / "a.las")
    assert_twin(tmp_path / "a.las", suffix, las)


@both_inputs
@both_outputs
def test_las_1_0_with_latin_1_text_and_padding(name, suffix, few, tmp_path):
    las, path = survey(few, 1), tmp_path / name
    las.header.system_identifier, las.header.extra_vlr_bytes = "Releve aerien", b"\xdd\xcc"
    las.header.extra_header_bytes = b"mine"
    las.vlrs.append(laspy.VLR("me", 7, "Releve aerien", b"\xff\0data"))
    las.write(path)
    path.write_bytes(path.read_bytes().replace(b"Releve aerien", "Relevé aérien".encode("latin-1")))
    patch(path, 25, "B", 0)
    patch(path, 179, "d", 1e9)  # A bound that is wrong stays wrong.
    assert assert_twin(path, suffix, las).read_bytes().count("Relevé".encode("latin-1")) == 2


@both_inputs
@both_outputs
@pytest.mark.parametrize("form", [4, 9])
def test_waveforms_within_the_file(form, name, suffix, few, tmp_path):
    las, path = survey(few, form), tmp_path / name
    las.header.global_encoding.waveform_data_packets_internal = True
    las.wavepacket_offset = 60 + np.arange(len(few))
    las.write(path)
    start, samples = path.stat().st_size, np.random.default_rng(0).bytes(len(few))
    path.write_bytes(path.read_bytes() + extended_record(b"LASF_Spec", 65535, samples))
    patch(path, 227, *(("Q", start) if form == 4 else ("QQI", start, start, 1)))
    assert LasParts(assert_twin(path, suffix, las)).waveforms[60:] == samples


def test_waveforms_beside_the_file_follow_it(few, tmp_path):
    las = survey(few, 4)
    las.header.global_encoding.waveform_data_packets_external = True
    las.write(tmp_path / "a.las")
    (tmp_path / "a.wdp").write_bytes(b"samples")
    (tmp_path / "taken.wdp").write_bytes(b"others")
    assert_refused(tmp_path / "a.las", "taken.wdp: it exists", "taken.las")
    assert_twin(tmp_path / "a.las", ".las", las)
    assert (tmp_path / "out.wdp").read_bytes() == b"samples"
    label_file(network(), tmp_path / "a.las", tmp_path / "a.laz")  # The two share one.


def test_old_wave_packets_are_compressed_as_laszip_reads_them(few, tmp_path):
    (las := survey(few, 4)).write(tmp_path / "a.las")
    record = LasParts(assert_twin(tmp_path / "a.las", ".laz", las)).records[-1][2]
    assert (9, 29, 1) in struct.iter_unpack("<HHH", record[34:])


def test_wave_packets_of_several_channels_are_never_garbled(few, tmp_path):
    las, rng = survey(few, 9), np.random.default_rng(0)
    las.scanner_channel, las.x_t = rng.integers(0, 4, len(few)), rng.random(len(few))
    las.write(tmp_path / "a.las")
    copy = io.BytesIO()
    las.write(copy, do_compress=True, laz_backend=laspy.LazBackend.Lazrs)
    if np.array_equal(laspy.read(copy.getvalue()).x_t, las.x_t):
        assert_twin(tmp_path / "a.las", ".laz", las)
    else:
        assert_refused(tmp_path / "a.las", "would change the wave packets", "out.laz")


@both_inputs
@both_outputs
def test_a_survey_without_points(name, suffix, few, tmp_path):
    las = survey(few[:0])
    las.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("mine", 1, "", b"kept")])
    las.write(tmp_path / name)
    label_file(network(), tmp_path / name, target := tmp_path / f"out{suffix}")
    assert len(labels_in_twin(tmp_path / name, target)) == 0
    assert len(read_points(target)) == 0


def test_extra_bytes_that_no_record_describes(few, tmp_path):
    (las := survey(few)).write(path := tmp_path / "a.las")
    path.write_bytes(path.read_bytes().replace(b"LASF_Spec", b"OtherSpec"))
    assert_twin(path, ".las", las)


def test_a_record_that_is_counted_and_missing(few, tmp_path):
    (las := survey(few, 3)).write(path := tmp_path / "a.las")
    patch(path, 100, "I", 3)
    assert_twin(path, ".las", las)


def test_bytes_after_compressed_points(few, tmp_path):
    (las := survey(few, 3)).write(path := tmp_path / "a.laz")
    path.write_bytes(path.read_bytes() + b"a signature")
    assert assert_twin(path, ".laz", las).read_bytes().endswith(b"a signature")


def laszip_record_start(path):
    return path.read_bytes().index(b"laszip encoded") + 52


def write_copc(las, path, counts):
    """The first chunk is the root, and a second page of the index has the others."""
    vlr = lazrs.LazVlr.new_for_compression(6, 4, True)
    las.vlrs.insert(0, laspy.VLR("cop?", 1, "", bytes(160)))
    las.write(path)
    data = path.read_bytes().replace(b"cop?", b"copc", 1)
    start = struct.unpack_from("<I", data, 96)[0]
    file = io.BytesIO()
    file.write(data[: laszip_record_start(path)] + vlr.record_data())
    encoder = lazrs.ParLasZipCompressor(file, vlr)
    parts = np.split(las.points.array, np.cumsum(counts)[:-1])
    encoder.compress_chunks([part.tobytes() for part in parts])
    encoder.done()
    end = file.tell()
    file.seek(start)
    entries, place, entry = [], start + 8, struct.Struct("<4iQii")
    keys = [(0, 0, 0, 0), (1, 0, 0, 0), (2, 0, 0, 0)]
    for key, (count, size) in zip(keys, lazrs.read_chunk_table(file, vlr), strict=True):
        entries.append(entry.pack(*key, place, size, count))
        place += size
    entries.insert(1, entry.pack(*keys[1], end + 60 + 64, 64, -1))
    path.write_bytes(file.getvalue() + extended_record(b"copc", 1000, b"".join(entries)))
    patch(path, 235, "QI", end, 1)
    patch(path, 375 + 54, "5dQQ", *CORNER, 1000, 1, end + 60, 64)


@both_outputs
def test_copc_keeps_an_index_that_is_true(suffix, few, tmp_path):
    write_copc(las := survey(few), tmp_path / "a.copc.laz", [100, 900, 500])
    target = assert_twin(tmp_path / "a.copc.laz", suffix, las)
    if suffix == ".las":
        assert b"copc" not in target.read_bytes()[:2000]
        return
    with laspy.CopcReader.open(target) as reader:
        np.testing.assert_array_equal(reader.query(level=1).label, survey_labels(las)[100:1000])


def test_laz_without_chunks_as_laszip_1_wrote_it(few, tmp_path):
    (las := survey(few, 3)).write(path := tmp_path / "a.laz")
    data = path.read_bytes()
    start = struct.unpack_from("<I", data, 96)[0]
    path.write_bytes(data[:start] + data[start + 8 :])
    patch(path, laszip_record_start(path), "H", 1)
    patch(path, laszip_record_start(path) + 12, "I", 0)
    label_file(network(), path, tmp_path / "out.laz")
    result = laspy.read(tmp_path / "out.laz")
    np.testing.assert_array_equal(result.xyz, las.xyz)
    np.testing.assert_array_equal(result.label, survey_labels(las))


def test_a_panic_of_the_decoder_is_that_files_error(few, tmp_path, monkeypatch):
    class PanicException(BaseException):
        pass

    def panic(*_):
        raise PanicException("index out of bounds")

    survey(few).write(tmp_path / "a.laz")
    monkeypatch.setattr(lazrs, "ParLasZipDecompressor", panic)
    assert_refused(tmp_path / "a.laz", "a.laz: its compressed points .* damaged")


@pytest.mark.parametrize(
    ("name", "place", "layout", "value", "cause"),
    [
        ("a.las", 100, "I", 2**31, "claims 2147483648 variable-length records"),
        ("a.las", 243, "I", 2**31, "claims 2147483648 variable-length records"),
        ("a.las", 247, "Q", 2**31, "cut short: it has 1500 of 2147483648 points"),
        ("a.laz", 247, "Q", 2**31, "has 2147483648 points, and its data 1 to 50000"),
        ("a.laz", 247, "Q", 9000, "cut short or damaged"),
        ("a.las", 247, "Q", 0, "has 0 points, and its data 1500"),
        ("a.laz", 247, "Q", 0, "has 0 points, and its data 1 to 50000"),
        ("a.las", 96, "I", 2**31, "its points start at byte 2147483648"),
        ("a.las", 104, "B", 11, "its point format is 11"),
        ("a.las", 105, "H", 20, "too few for format 6"),
        ("a.las", 131, "d", 0, "has the scales"),
    ],
)
def test_a_header_that_is_not_true(name, place, layout, value, cause, few, tmp_path):
    survey(few).write(tmp_path / name)
    patch(tmp_path / name, place, layout, value)
    assert_refused(tmp_path / name, cause)


def test_laz_that_is_cut_short(few, tmp_path):
    survey(few).write(path := tmp_path / "a.laz")
    path.write_bytes(path.read_bytes()[:-500])
    assert_refused(path, "cut short")


@pytest.mark.parametrize("form", [3, 6])
def test_classification_gets_codes_and_nothing_else_changes(form, few, tmp_path):
    net = scan_network(bounds=(-4, -4, -5, 4, 4, 5), codes=CODES)
    las = survey(few, form)
    las.withheld = np.arange(len(few)) % 2
    las.write(tmp_path / "a.las")
    settings = {"field": "Classification", "overwrite": True, "origin": CORNER}
    labels = label_file(net, tmp_path / "a.las", tmp_path / "b.las", **settings)
    is_labelled = labels != sk.UNLABELLED
    assert 0 < is_labelled.sum() < len(few)
    las.classification[is_labelled] = np.take(CODES, labels[is_labelled])
    old, new = LasParts(tmp_path / "a.las"), LasParts(tmp_path / "b.las")
    assert new.data == old.data[: -old.rows.size] + las.points.array.tobytes()


def test_classification_needs_codes_that_it_can_hold(few, tmp_path):
    settings = {"field": "classification", "overwrite": True}
    survey(few, 3).write(path := tmp_path / "a.las")
    assert_refused(path, r"ASPRS codes.*give --codes.*\(a, b, c, d, e\)", **settings)
    assert_refused(path, "one for each of the 5 classes", codes=[2, 6], **settings)
    assert_refused(path, "cannot hold the value 64", codes=[2, 64, 6, 5, 1], **settings)
    survey(few, 6).write(path)
    labels = label_file(network(), path, path, codes=[64, 65, 66, 67, 68], **settings)
    np.testing.assert_array_equal(laspy.read(path).classification, labels + 64)


def test_a_scaled_extra_field_is_read_and_overwritten(few, tmp_path):
    las = survey(few)
    las.add_extra_dim(laspy.ExtraBytesParams("kind", "i2", scales=[0.5], offsets=[10]))
    las.kind = np.full(len(few), 20.5)
    las.write(path := tmp_path / "a.las")
    assert (read_points(path, ["kind"]) == 20.5).all()
    label_file(network(), path, path, field="kind", overwrite=True)
    result = laspy.read(path)
    np.testing.assert_array_equal(result.kind, survey_labels(las))
    assert result.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs[-1].min is None
