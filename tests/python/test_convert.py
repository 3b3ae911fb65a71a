"""`skerry convert`, on a stand-in for OpenPCDet. `make sweep-openpcdet` runs the real one."""

import fractions
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import skerry as sk
from detector_weights import seed_weights
from processes import python
from skerry.__main__ import main
from skerry.convert._convert import convert, load_source
from stand_in_configs import MODELS, PILLARS, SECOND, config_of
from towns import simulate


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """It is not importable until `convert` has found it. It needs no drop-ins."""
    folder = tmp_path_factory.mktemp("convert") / "project"
    shutil.copytree(Path(__file__).with_name("stand_in"), folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sk, "install", lambda: None)
        patch.setattr(sys, "path", [*sys.path])
        yield folder
    for name in [name for name in sys.modules if name.partition(".")[0] == "pcdet"]:
        del sys.modules[name]


class Job:
    """The files of one conversion."""

    def __init__(self, checkout, folder, points):
        self.config, self.points = checkout / f"tools/cfgs/{folder.name}.yaml", points
        self.checkpoint, self.example = folder / "model.pth", folder / "scan.bin"
        self.output = folder / "model.safetensors"
        points.tofile(self.example)

    def configure(self, config):
        self.config.write_text(yaml.safe_dump(config))

    def train(self, parts, is_seeded=True, **data):
        config = config_of(parts)
        config["DATA_CONFIG"] |= data
        self.configure(config)
        self.source = load_source(self.config)
        if is_seeded:
            seed_weights(self.source, self.points, candidates=120)
        self.save()
        return self

    def save(self, weights=None, **more):
        weights = weights or self.source.model.state_dict()
        torch.save({"model_state": weights, **more}, self.checkpoint)

    def convert(self, **options):
        return convert(self.config, self.checkpoint, self.example, **options)[0]

    def arguments(self, *more):
        given = [self.config, self.checkpoint, "--example", self.example, "-o", self.output, *more]
        return ["convert", *map(str, given)]

    def command(self, *more):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", ["skerry", *self.arguments(*more)])
            patch.setenv("CUDA_VISIBLE_DEVICES", "")  # So that it is put back.
            # That would last for the whole process.
            patch.setattr("skerry._convert_command._keep_little_idle_memory", lambda: None)
            return main()

    def refuses(self, message, *more):
        before = {path: path.read_bytes() for path in self.output.parent.iterdir()}
        with pytest.raises(SystemExit, match=message):
            self.command(*more)
        assert {path: path.read_bytes() for path in self.output.parent.iterdir()} == before

    def check(self, network, points):
        found = network.detect(points)
        with torch.no_grad():
            boxes, scores, labels = self.source.run(points)
        order = scores.argsort(descending=True)
        assert len(order) > 10
        np.testing.assert_allclose(found.scores, scores[order], atol=1e-4)
        np.testing.assert_allclose(found.boxes, boxes[order], atol=1e-3)
        np.testing.assert_array_equal(found.labels, labels[order])


@pytest.fixture
def job(checkout, tmp_path, points):
    return Job(checkout, tmp_path, points)


@pytest.fixture(scope="module")
def unseen():
    xyz = simulate(seed=1)[0][::8]
    return np.column_stack([xyz, np.linspace(1, 0, len(xyz))]).astype("<f4")


@pytest.mark.parametrize("model", MODELS)
def test_the_network_finds_the_models_boxes_on_another_scan(job, unseen, model):
    network = job.train(MODELS[model]).convert()
    assert network.scan.classes == ["Car", "Pedestrian", "Cyclist"]
    job.check(network, unseen)


@pytest.mark.slow
def test_the_command_runs_from_anywhere_and_says_what_it_decided(job, unseen):
    done = python("-m", "skerry", *job.train(SECOND).arguments())
    assert done.returncode == 0, done.stderr
    assert "Car, Pedestrian, Cyclist in scans of x, y, z, intensity" in done.stdout
    assert "shuffles" in done.stderr
    job.check(sk.Network.load(job.output), unseen)


def test_a_column_that_the_model_passes_over_is_passed_over(job, unseen):
    job.points, unseen = (np.insert(own, 3, 0.5, axis=1) for own in (job.points, unseen))
    job.points.tofile(job.example)
    encoding = {
        "encoding_type": "absolute_coordinates_encoding",
        "src_feature_list": ["x", "y", "z", "elongation", "intensity"],
        "used_feature_list": ["x", "y", "z", "intensity"],
    }
    job.check(job.train(SECOND, POINT_FEATURE_ENCODING=encoding).convert(), unseen)


@pytest.mark.parametrize("flags", [["--int8"], ["--precision", "bfloat16"]])
def test_a_smaller_network_has_about_the_same_best_score(job, flags):
    whole = job.train(SECOND).convert()
    assert job.command(*flags) == 0
    own, right = (
        np.asarray(net.detect(job.points).scores)[0] for net in (sk.Network.load(job.output), whole)
    )
    assert own != right
    assert own == pytest.approx(right, rel=0.2)


@pytest.mark.parametrize("model", ["second", "centres on dynamic pillars"])
def test_ties_at_the_threshold_do_not_refuse_a_sound_model(job, model):
    job.train(MODELS[model])
    with torch.no_grad():
        for layer in job.source.scores.values():
            layer.weight *= 1e-6
            layer.bias.fill_(torch.tensor(0.1).logit() + 5e-7)
    job.save()
    assert len(job.convert().detect(job.points)) > 10


@pytest.mark.parametrize(
    ("fork", "message"),
    [
        ({"VFE": "ShiftedPillars"}, r"differs from the model's.*vfe \(ShiftedPillars\)"),
        ({"DENSE_HEAD": "RaisedBoxes"}, r"dense_head \(RaisedBoxes\) cannot be converted"),
        ({"DENSE_HEAD": "StricterScores"}, r"dense_head \(StricterScores\) cannot be converted"),
    ],
)
def test_a_changed_class_is_refused_even_if_no_box_passes(job, fork, message):
    job.train(PILLARS | fork)
    with torch.no_grad():
        job.source.model.dense_head.conv_cls.bias -= 10
        assert len(job.source.run(job.points).scores) == 0
    job.save()
    job.refuses(message)


@pytest.mark.parametrize(
    ("change", "part", "last_before"),
    [
        (
            {"BACKBONE_2D": "SortingBackbone"},
            "backbone_2d .SortingBackbone.*sort",
            "HeightCompression",
        ),
        ({"DENSE_HEAD": "OwnHead"}, "dense_head .OwnHead", "BaseBEVBackbone"),
        ({"ROI_HEAD": "OwnHead"}, "roi_head .OwnHead.*one-stage", "AnchorHeadSingle"),
    ],
)
def test_a_part_is_named_with_those_before_it(job, change, part, last_before):
    job.train(SECOND | change, is_seeded=False)
    job.refuses(rf"{part}.*before it can: vfe \(MeanVFE\), .*\({last_before}\)$")


@pytest.mark.parametrize("order", [(1, 2, 3, 4, 0), (1, 2, 3, 0, 4)])
def test_a_checkpoint_as_training_on_an_older_spconv_leaves_it(job, unseen, monkeypatch, order):
    weights = job.train(SECOND).source.model.state_dict()
    old = {f"module.{k}": v.permute(order) if v.ndim == 5 else v for k, v in weights.items()}
    del old["module.global_step"]
    optimizer = {"state": {0: {"exp_avg": torch.ones(3)}}, "lr": np.float64(1), "of": np.ones(2)}
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:3")
        stored = {"model_state": old, "optimizer_state": optimizer}
        torch.save(stored, job.checkpoint, _use_new_zipfile_serialization=False)
    job.check(job.convert(), unseen)


def test_a_checkpoint_of_the_first_format_that_is_cut_short_is_refused(job):
    weights = job.train(SECOND, False).source.model.state_dict()
    torch.save(weights, job.checkpoint, _use_new_zipfile_serialization=False)
    whole = job.checkpoint.read_bytes()
    for size in (20, 2000, len(whole) - 1):
        job.checkpoint.write_bytes(whole[:size])
        job.refuses("model.pth: the checkpoint is damaged or cut short")


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_pickle_needs_trust(job, is_zip):
    stored = {"model_state": job.train(SECOND).source.model.state_dict()}
    stored["epoch"] = fractions.Fraction(1, 2)
    torch.save(stored, job.checkpoint, _use_new_zipfile_serialization=is_zip)
    job.refuses("model.pth: it holds a pickle of fractions.Fraction.*--trust")
    assert job.command("--trust") == 0


def test_weights_that_do_not_fit_are_named(job):
    weights, name = job.train(SECOND, False).source.model.state_dict(), "dense_head.conv_cls.bias"
    for changed, message in [
        ({key: weights[key] for key in weights if key != name}, f"missing: {name}$"),
        (weights | {name: torch.ones(2)}, rf"misshapen: {name} is \[2\] and not \[18\]"),
        (weights | {"roi_head.weight": torch.ones(2)}, "not in the model: roi_head.weight"),
        (weights | {name: weights[name] * torch.nan}, f"not finite: {name}"),
        ({"epoch": 3}, "it has no weights"),
    ]:
        job.save(changed)
        job.refuses(message)
    job.checkpoint.write_bytes(job.checkpoint.read_bytes()[:100])
    job.refuses("not a PyTorch checkpoint, or is cut short")
    job.checkpoint.unlink()
    job.refuses("model.pth: No such file")


def test_a_wrong_config_is_explained(job):
    job.train(SECOND, False)
    flipped, sampled, orphan = (config_of(SECOND) for _ in range(3))
    flipped["MODEL"]["DENSE_HEAD"]["DOUBLE_FLIP"] = True
    sampled["DATA_CONFIG"]["DATA_PROCESSOR"] += [
        {"NAME": "sample_points", "NUM_POINTS": {"test": 9}}
    ]
    orphan["DATA_CONFIG"]["_BASE_CONFIG_"] = "cfgs/gone.yaml"
    for config, message in [
        (["a list"], "not a config of OpenPCDet"),
        ({"POINT_CLOUD_RANGE": []}, "it has no CLASS_NAMES, DATA_CONFIG, MODEL"),
        (config_of(SECOND | {"BACKBONE_2D": "Misspelt"}), "KeyError: 'Misspelt'"),
        (orphan, "_BASE_CONFIG_, cfgs/gone.yaml, is not in"),
        (flipped, "DOUBLE_FLIP cannot be converted"),
        (sampled, "sample_points cannot be converted: it is random"),
    ]:
        job.configure(config)
        job.refuses(message)
    job.config = job.example
    job.refuses("a config's name must end in .yaml")


def test_a_scan_that_does_not_fit_is_explained(job):
    job.train(SECOND, False)
    (job.points + np.float32([500, 0, 0, 0])).tofile(job.example)
    job.refuses("scan.bin: no point is within the model's range")
    job.example = job.example.with_suffix(".npy")
    np.save(job.example, job.points[:, :3])
    job.refuses("scan.npy: .*intensity.*x, y, z")


def test_a_missing_package_is_named(job, monkeypatch):
    job.train(SECOND, False)
    monkeypatch.setitem(sys.modules, "yaml", None)
    job.refuses("the project needs the package 'yaml'")


def test_an_existing_output_needs_overwrite_and_an_input_is_never_replaced(job):
    job.train(SECOND).output.write_bytes(b"earlier")
    job.refuses("give --overwrite")
    assert job.command("--overwrite") == 0
    assert sk.Network.load(job.output).is_detector
    job.output = job.checkpoint
    job.refuses("it is one of the inputs", "--overwrite")
