"""`skerry run --preview` and `--truth`."""

import os
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.recfunctions import unstructured_to_structured

from scan_files import FIELDS, labels_of, network, scattered, survey, survey_labels
from scan_runs import contents, quarters, save_all, skerry_run

Image = pytest.importorskip("PIL.Image")
ImageDraw = pytest.importorskip("PIL.ImageDraw")

from skerry.scans._preview import colour_of  # noqa: E402


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network().save("model.safetensors")


@pytest.fixture
def texts(monkeypatch):
    written, write = [], ImageDraw.ImageDraw.text
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda *a: written.append(a[2]) or write(*a))
    return written


def test_the_highest_point_shows_at_the_scale_of_the_bar(texts):
    cloud = scattered(600)
    cloud[:3, :3] = [-6, 6, 0], [6, -6, 0], [1e7, 1e7, 0]  # Two corners, and a stray.
    cloud[300:, :3] = cloud[:300, :3] + np.float32([0, 0, 2])
    np.save("a.npy", cloud + np.array([500_000, 6_000_000, 0, 0]))
    assert skerry_run("a.npy", "-o", "b.u8", "--preview", "top.png")[0] == 0
    labels, picture = np.fromfile("b.u8", np.uint8), np.asarray(Image.open("top.png"))
    shown = np.arange(303, 600)
    assert texts == [*("abcde"[n] for n in np.unique(labels[[300, 301, *shown]])), "2 m"]
    bar = (picture[-39] == 30).all(axis=1)
    per_metre = np.argmin(bar[20:]) / 2
    columns, rows = np.floor((cloud[shown, :2].astype(float) + 6) * per_metre).astype(int).T
    found = picture[20 + round(12 * per_metre) - rows, 20 + columns]
    np.testing.assert_array_equal(found, [colour_of(label) for label in labels[shown]])


def test_a_survey_looks_like_its_points_in_one_file():
    cloud = scattered(3000)
    save_all(parts := quarters(cloud))
    np.save("all.npy", np.concatenate(parts))
    skerry_run("all.npy", "-o", "all.u8", "--preview", "all.png")
    for _ in range(2):
        assert (
            skerry_run("in", "-o", "out", "--survey", "--resume", "--preview", "out/a.png")[0] == 0
        )
        assert Path("out/a.png").read_bytes() == Path("all.png").read_bytes()
        os.remove("out/a.png")


@pytest.mark.parametrize("cloud", [np.zeros((0, 4)), np.ones((1, 4)), np.full((3, 4), np.nan)])
def test_a_scan_of_nearly_nothing_has_a_picture(cloud):
    np.save("a.npy", cloud)
    os.chmod("a.npy", 0o600)
    assert skerry_run("a.npy", "-o", "b.npy", "--preview", "top.png")[0] == 0
    assert (Image.open("top.png").format, os.stat("top.png").st_mode & 0o777) == ("PNG", 0o600)


def test_a_bad_place_for_the_picture_is_refused_before_the_work():
    np.save("a.npy", scattered(50))
    Path("mine.png").write_text("mine")
    Path("link.png").symlink_to("a.npy")
    before = contents(".")
    for flags, cause in (
        (["mine.png"], "mine.png: it exists: give --overwrite"),
        (["link.png", "--overwrite"], "link.png: it is a link to"),
        (["a.npy", "--overwrite"], "must be a .png"),
        (["none/top.png"], "does not exist"),
    ):
        assert cause in skerry_run("a.npy", "-o", "b.npy", "--preview", *flags)[1]
    assert contents(".") == before


def scores_in(said):
    rows = [line.split() for line in said.partition("IoU against")[2].splitlines()[1:]]
    return {row[0]: row[1] for row in rows if not row[1].isdigit() and row[1] != "points"}


def test_iou_is_counted_over_all_files():
    cloud = scattered(2000)
    cloud[:40, 0] = np.nan  # Unlabelled points are misses.
    labels = np.concatenate([labels_of(half) for half in np.split(cloud, 2)])
    truth = np.where(np.arange(2000) % 3, labels, np.arange(2000) % 5).astype("f4")
    truth[:40], truth[40:50], truth[50:60] = 1, np.nan, 255
    records = unstructured_to_structured(np.column_stack([cloud, truth]), names=[*FIELDS, "GT"])
    save_all([*np.split(records, 2), cloud])
    status, said = skerry_run("in", "-o", "out", "--truth", "gt")
    assert (status, list(contents("out"))) == (1, ["0.npy", "1.npy"])
    assert "2.npy: --truth needs the field 'gt', and it has only x, y, z, intensity" in said
    labels, truth = labels[truth < 5], truth[truth < 5]
    ious = [
        ((labels == n) & (truth == n)).sum() / ((labels == n) | (truth == n)).sum()
        for n in range(5)
    ]
    expected = zip([*"abcde", "mean"], [*ious, np.mean(ious)], strict=True)
    assert scores_in(said) == {name: f"{iou:.3f}" for name, iou in expected}
    assert "20 points are left out" in said


def test_a_classification_is_compared_by_its_codes_before_it_is_replaced():
    las, codes = survey(scattered(900)), np.array([2, 6, 6, 5, 1])
    las.classification = codes[survey_labels(las)]
    las.write("a.las")
    assert "give --codes" in skerry_run("a.las", "-o", "b.las", "--truth", "classification")[1]
    flags = ["-o", "a.las", "--overwrite", "--field", "classification", "--truth", "classification"]
    said = skerry_run("a.las", *flags, "--codes", "2,6,6,5,1")[1]
    assert ("b + c" in said, scores_in(said)["mean"]) == (True, "1.000")
    assert scores_in(skerry_run("a.las", *flags, "--codes", "6,2,2,1,5")[1])["mean"] == "0.000"
