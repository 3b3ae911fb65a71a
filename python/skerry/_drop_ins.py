"""The table of all drop-ins, and the import hook that brings each in when it is first imported.

A child process loads this file at start-up, by its path and without the rest of Skerry. So it
imports only the standard library.
"""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# The names of the installed drop-ins, for child processes.
VARIABLE = "SKERRY_DROP_INS"
_PACKAGE = os.path.dirname(__file__)
STARTUP = os.path.join(_PACKAGE, "_startup")


class Module:
    """What importing `name` does.

    `ours` takes the place of the module and of those inside it, unless the real one is installed
    and the function `yields` says that it serves. The context manager `around` is entered with each
    of these modules while it runs, and the function `after` is called once `name` has run. A
    package that `is_checkout` is also looked for beside the script's folder.
    """

    def __init__(
        self,
        name: str,
        ours: str = "",
        *,
        yields: str = "",
        around: str = "",
        after: str = "",
        is_checkout: bool = False,
    ) -> None:
        self.name, self.ours, self.yields = name, ours, yields
        self.around, self.after, self.is_checkout = around, after, is_checkout

    def covers(self, name: str) -> bool:
        is_inside = name.startswith(f"{self.name}.")
        return name == self.name or (is_inside and bool(self.ours or self.around))


def always() -> bool:
    return True


_ALWAYS = "_drop_ins:always"
_WITH_A_GPU = "_cuda_on_cpu:has_gpu"
_MINKOWSKI = "minkowski._install:add_module_names"
_PCDET_COMPILED = {
    "iou3d_nms.iou3d_nms_cuda": "iou3d_nms",
    "roiaware_pool3d.roiaware_pool3d_cuda": "roiaware_pool3d",
    "roipoint_pool3d.roipoint_pool3d_cuda": "absent",
    "pointnet2.pointnet2_stack.pointnet2_stack_cuda": "pointnet2_stack",
    "pointnet2.pointnet2_batch.pointnet2_batch_cuda": "pointnet2_batch",
    "bev_pool.bev_pool_ext": "absent",
    "ingroup_inds.ingroup_inds_cuda": "absent",
}

# Our modules and functions are named from inside the package. A name's first row that fits is used.
DROP_INS = {
    "spconv": [Module("spconv", "spconv"), Module("cumm", "spconv._cumm")],
    "MinkowskiEngine": [
        Module("MinkowskiEngine", "minkowski", after=_MINKOWSKI),
        Module("MinkowskiEngineBackend", "minkowski._backend", after=_MINKOWSKI),
    ],
    "torchsparse": [
        Module("torchsparse", "torchsparse", after="torchsparse._release:add_module_names")
    ],
    "torch_scatter": [
        Module("torch_scatter", "torch_scatter", yields=_ALWAYS),
        Module("torch_geometric.typing", around="_absent:hiding_torch_scatter"),
    ],
    "torch_cluster": [
        Module("torch_cluster", "torch_cluster", yields=_ALWAYS),
        Module("torch_geometric.typing", around="_absent:hiding_torch_scatter"),
        Module("torch_geometric.nn.pool.voxel_grid", after="torch_cluster._sample:supply_pyg_grid"),
    ],
    "flash_attn": [Module("flash_attn", "flash_attn", yields=_WITH_A_GPU)],
    "pointcept": [
        Module("pointops", "pointops", yields=_WITH_A_GPU),
        Module("pointrope", "pointrope", yields=_WITH_A_GPU),
        Module("torch_geometric.nn.pool", around="_absent:unscripted"),
        Module("pointcept", around="_absent:without_pointcept_extras", is_checkout=True),
    ],
    "pcdet": [
        *(
            Module(f"pcdet.ops.{theirs}", f"_pcdet.{ours}", yields=_WITH_A_GPU)
            for theirs, ours in _PCDET_COMPILED.items()
        ),
        Module("pcdet.version", "_pcdet.version", yields=_ALWAYS),
        Module(
            "pcdet",
            around="_pcdet.imports:adapting",
            after="_pcdet.imports:allow_checkpoints",
            is_checkout=True,
        ),
    ],
    "mmcv": [
        Module("mmcv._ext", "_mmcv", yields=_ALWAYS),
        Module("mmdet3d", around="_absent:without_toolkits", is_checkout=True),
    ],
    "cuda": [Module("torch", after="_cuda_on_cpu:redirect")],
}


def _function(name: str) -> Callable[..., Any]:
    module, _, attribute = name.partition(":")
    found: Callable[..., Any] = getattr(importlib.import_module(f"skerry.{module}"), attribute)
    return found


def _around(row: Module, module: ModuleType) -> AbstractContextManager[object]:
    return _function(row.around)(module) if row.around else nullcontext()


def _after(row: Module, name: str) -> None:
    if row.after and name == row.name:
        _function(row.after)()


class _Alias:
    """Gives one module both names, so that its classes are the same under either."""

    def __init__(self, row: Module, own_name: str) -> None:
        self._row, self._own_name = row, own_name

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(self._own_name)
        _after(self._row, module.__name__)


class _Watched:
    """A module's own loader, with a row's hooks."""

    def __init__(self, row: Module, spec: ModuleSpec) -> None:
        self._row, self._spec = row, spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        with _around(self._row, module):
            self._loader.exec_module(module)
        _after(self._row, self._spec.name)


class _Finder:
    def __init__(self) -> None:
        self.rows: list[Module] = []
        self.names: list[str] = []

    def row_for(self, name: str) -> Module | None:
        return next((row for row in self.rows if row.covers(name)), None)

    def _real_spec(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        return next(filter(None, (finder.find_spec(name, path, None) for finder in others)), None)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        row = self.row_for(name)
        if row is None or not _is_our_python():
            return None
        loader: Any
        if not row.ours:
            spec = self._real_spec(name, path)
            if spec is None and row.is_checkout and name == row.name:
                spec = _in_checkout(name)
            if spec and hasattr(spec.loader, "exec_module"):
                loader = _Watched(row, spec)
                spec.loader = loader
            return spec
        own_name = f"skerry.{row.ours}{name.removeprefix(row.name)}"
        if name != row.name:
            is_ours = sys.modules.get(row.name) is sys.modules.get(f"skerry.{row.ours}")
            if not is_ours or not importlib.util.find_spec(own_name):
                return None
        elif row.yields:
            real = self._real_spec(name, path)
            # A bare folder of that name has no loader, and is no installation.
            if real and real.loader and _function(row.yields)():
                return real
        loader = _Alias(row, own_name)
        return ModuleSpec(name, loader)


def _in_checkout(name: str) -> ModuleSpec | None:
    """For a script in tools/, which counts on `setup.py develop` to make the package importable."""
    scripts = os.path.abspath(sys.path[0])
    root = os.path.dirname(scripts)
    marker = os.path.join(root, "configs" if name == "pointcept" else "setup.py")
    paths = (scripts, marker, os.path.join(root, name))
    # Anyone may have put a package into a shared folder, such as /tmp.
    if all(map(os.path.exists, paths)) and len({os.stat(path).st_uid for path in paths}) == 1:
        return PathFinder.find_spec(name, [root])
    return None


def _is_our_python() -> bool:
    """A child may be the Python of another environment, which is left alone."""
    spec = importlib.util.find_spec("skerry")
    if spec is None or spec.origin is None:
        return False
    return os.path.samefile(os.path.dirname(spec.origin), _PACKAGE)


_FINDER = _Finder()


def chosen(only: Iterable[str] | str | None) -> list[str]:
    names = list(DROP_INS if only is None else [only] if isinstance(only, str) else only)
    for name in names:
        if name not in DROP_INS:
            raise ValueError(f"install: only takes names from {', '.join(DROP_INS)}, got {name!r}")
    return list(dict.fromkeys(names))


def pass_on(names: list[str]) -> None:
    """To every Python that starts from now on."""
    inherited = filter(None, os.environ.get(VARIABLE, "").split(","))
    os.environ[VARIABLE] = ",".join(dict.fromkeys([*inherited, *names]))
    paths = os.environ.get("PYTHONPATH")
    others = [path for path in paths.split(os.pathsep) if path != STARTUP] if paths else []
    os.environ["PYTHONPATH"] = os.pathsep.join([STARTUP, *others])


def hook(names: list[str]) -> None:
    """In this process alone."""
    names = [name for name in names if name not in _FINDER.names]
    rows = [row for name in names for row in DROP_INS[name]]
    for row in rows:
        imported = sys.modules.get(row.name)
        if row.ours and not row.yields and imported and imported.__name__ != f"skerry.{row.ours}":
            raise RuntimeError(
                f"install: call this before {row.name} is imported, but found {imported!r}"
            )
    _FINDER.names += names
    _FINDER.rows += rows
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    for name, module in list(sys.modules.items()):
        covering = _FINDER.row_for(name)
        if module is not None and covering and covering in rows and not covering.ours:
            with _around(covering, module):
                pass  # It has run already.
            _after(covering, name)


def install(only: Iterable[str] | None = None) -> None:
    """From now on the names of other libraries import Skerry's drop-ins, in child processes too.

    `only` chooses among 'spconv', 'MinkowskiEngine', 'torchsparse', 'torch_scatter',
    'torch_cluster', 'flash_attn', 'pointcept', 'pcdet', 'mmcv' and 'cuda'. With the last, "cuda"
    means the CPU to PyTorch on a machine without a GPU. Nothing is imported until the program asks
    for it.
    """
    names = chosen(only)
    hook(names)
    pass_on(names)
