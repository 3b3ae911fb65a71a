"""Records a model's parts once, for the network with its boxes and the one with its raw outputs."""

import dataclasses
from typing import Any

import torch
from torch import nn

import skerry as sk
import skerry.spconv.pytorch as spconv
import skerry.torch as skt
from skerry.convert._checkout import explaining
from skerry.convert._source import Part, Source, State, UnconvertibleError
from skerry.torch._bridge import to_torch
from skerry.torch._export import hooks
from skerry.torch._export.arguments import named_tensors, tensors_of
from skerry.torch._export.call import _fix_grid, _network
from skerry.torch._export.recording import Recording, record
from skerry.torch._export.values import Unknown

_FOUND = ("boxes", "scores", "labels", "items")


@dataclasses.dataclass
class Networks:
    """As files, since a network keeps its working memory, which the model needs in between."""

    whole: bytes
    raw: bytes  # It ends at the heads' outputs.


def _unnamed(scan: dict[str, Any]) -> dict[str, Any]:
    return scan | {"classes": ()}


def blank_network(scan: dict[str, Any]) -> sk.Network:
    """Only a network makes voxels by such settings, and any that takes them will do."""
    axes = len(scan["axes"])
    coords = torch.zeros(1, 1 + axes, dtype=torch.int32)
    x = spconv.SparseConvTensor(torch.ones(1, len(scan["fields"])), coords, [1] * axes, 1)
    network = skt.export(lambda own: own.features[:, :1], x)
    return network.with_scan(**_unnamed(scan))


class _Chain(nn.Module):
    """It has the model's children, so that the steps get their names."""

    def __init__(self, source: Source, parts: list[Part], shape: list[int]) -> None:
        super().__init__()
        for name, child in source.model.named_children():
            self.add_module(name, child)
        self.source, self.parts, self.shape, self.training = source, parts, shape, False
        self.doubts: dict[str, tuple[list[str], bool]] = {}  # Causes, and whether they spoil all.

    def forward(self, features: torch.Tensor, coords: torch.Tensor) -> State:
        state = {"features": features, "coords": coords, "shape": self.shape}
        for part in self.parts:
            hooks.recorder().graph.scope, before = part.name, set(state)
            try:
                with explaining("it fails"):
                    state = part.call(state)
            except ValueError as error:
                why = error.why if isinstance(error, UnconvertibleError) else str(error)
                raise self.blame(part.name, why) from error
            self._note_doubts(part, {key: state[key] for key in state.keys() - before})
        return state | (self.source.decode(state)._asdict() if self.source.codes else {})

    def _note_doubts(self, part: Part, made: State) -> None:
        recorder = hooks.recorder()
        with hooks.recording(None):
            values = [recorder.memory.get(tensors_of(own)[0]) for _, own in named_tensors(made)]
        causes = [value.cause for value in values if isinstance(value, Unknown)]
        if recorder.escape:
            self.doubts[part.name] = [recorder.escape.cause], True
        elif causes:
            self.doubts[part.name] = causes, len(causes) == len(values)

    def blame(self, name: str, why: str) -> UnconvertibleError:
        """An earlier part is at fault if it gave nothing sound, or gave what `why` names."""
        for own, (causes, spoils_all) in self.doubts.items():
            if named := [cause for cause in causes if cause in why] or causes * spoils_all:
                return unconvertible(self.source, self.parts, own, f"it needs {named[0]}")
        return unconvertible(self.source, self.parts, name, why)


def title_of(source: Source, name: str) -> str:
    module = getattr(source.model, name, None)
    return f"{name} ({type(module).__name__})" if isinstance(module, nn.Module) else name


def unconvertible(source: Source, parts: list[Part], name: str, why: str) -> UnconvertibleError:
    names = [part.name for part in parts]
    before = [title_of(source, own) for own in names[: names.index(name)]]
    return UnconvertibleError(title_of(source, name), why, before)


def record_networks(source: Source, parts: list[Part], voxels: Any) -> Networks:
    chain = _Chain(source, parts, list(voxels.shape))

    def run(use_len: list[Any]) -> Recording:
        given = (to_torch(own).clone() for own in (voxels.features, voxels.coords))
        return record(chain, ((*given,), {}), use_len)

    recording = run([])
    if use_len := recording.recorder.use_len:
        del recording
        recording = run(use_len)
    recorder, raw = recording.recorder, [*source.scores, *source.codes]
    try:
        if recorder.escape:
            raise ValueError(recorder.escape.cause)
        outputs = [recording.choose(names) for names in (_FOUND if source.codes else raw, raw)]
    except ValueError as error:
        raise chain.blame(parts[-1].name, str(error)) from error
    _fix_grid(recorder)
    unnamed = _unnamed(source.scan)
    scans = source.scan if source.codes else unnamed, unnamed
    files = (
        _network(recorder, own).with_scan(**scan).to_bytes()
        for own, scan in zip(outputs, scans, strict=True)
    )
    return Networks(*files)
