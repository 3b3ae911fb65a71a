"""E57 files, written and read back by libE57, with no code of skerry.scans."""

import numpy as np
import pytest

libe57 = pytest.importorskip("pye57").libe57

LABEL = "skerry:label"


def _buffers(image, arrays):
    buffers = libe57.VectorSourceDestBuffer()
    for name, array in arrays.items():
        buffers.append(libe57.SourceDestBuffer(image, name, array, len(array), True, False))
    return buffers


def _structure(image, children):
    node = libe57.StructureNode(image)
    for name, child in children.items():
        node.set(name, libe57.FloatNode(image, float(child)) if np.isscalar(child) else child)
    return node


def _field(image, values):
    """A pair is a scaled integer's raw values and its scale."""
    if isinstance(values, tuple):
        return libe57.ScaledIntegerNode(image, 0, -(2**20), 2**20, values[1], 0.0), "q"
    if values.dtype.kind == "i":
        return libe57.IntegerNode(image, 0, 0, int(values.max())), "q"
    precision = libe57.E57_SINGLE if values.dtype == np.float32 else libe57.E57_DOUBLE
    return libe57.FloatNode(image, 0.0, precision, -1e30, 1e30), values.dtype.char


def write_e57(path, scans):
    """Each scan is its fields, its rotation and its translation. The file has an image too."""
    image = libe57.ImageFile(str(path), "w")
    image.extensionsAdd("nor", "http://www.libe57.org/E57_NOR_surface_normals.txt")
    root = image.root()
    root.set("guid", libe57.StringNode(image, "{<a & b>]]>}"))
    root.set("nor:height", libe57.FloatNode(image, -1234567.5, libe57.E57_SINGLE, -1e30, 1e30))
    root.set("data3D", stations := libe57.VectorNode(image, True))
    root.set("images2D", pictures := libe57.VectorNode(image, True))
    pictures.append(_structure(image, {"jpegImage": (blob := libe57.BlobNode(image, 3000))}))
    blob.write(np.arange(3000).astype(np.uint8), 0, 3000)
    for fields, rotation, translation in scans:
        nodes, arrays, pose = {}, {}, {}
        for name, values in fields.items():
            nodes[name], code = _field(image, values)
            column = values[0] if isinstance(values, tuple) else values
            arrays[name] = np.append(column, 0).astype(code)  # A buffer cannot be empty.
        # Not in the usual order, since only their names say what they are.
        for part, names, values in (
            ("rotation", "wxyz", rotation),
            ("translation", "xyz", translation),
        ):
            if values is not None:
                pose[part] = _structure(image, dict(zip(names[::-1], values[::-1], strict=True)))
        codecs = libe57.VectorNode(image, True)
        points = libe57.CompressedVectorNode(image, _structure(image, nodes), codecs)
        stations.append(_structure(image, {"points": points, "pose": _structure(image, pose)}))
        writer = points.writer(_buffers(image, arrays))
        writer.write(len(column))
        writer.close()
    image.close()
    return path


def _described(image, node, found):
    """Every node by its path, with all that it holds."""
    if isinstance(node, libe57.StructureNode | libe57.VectorNode):
        found[node.pathName()] = type(node), getattr(node, "allowHeteroChildren", bool)()
        for number in range(node.childCount()):
            _described(image, node[number], found)
    elif isinstance(node, libe57.BlobNode):
        found[node.pathName()] = node.read_buffer().tobytes()
    elif isinstance(node, libe57.CompressedVectorNode):
        fields, count = (
            _described(image, libe57.StructureNode(node.prototype()), {}),
            node.childCount(),
        )
        arrays = {
            name[1:]: np.zeros(count, "d" if kind is libe57.FloatNode else "q")
            for name, (kind, *_) in fields.items()
            if kind is not libe57.StructureNode
        }
        if count:
            reader = node.reader(_buffers(image, arrays))
            assert reader.read() == count
            reader.close()
        for name, array in arrays.items():
            found[f"{node.pathName()}/{name}"] = fields[f"/{name}"], array.tobytes()
    else:
        names = ["value", "rawValue", "minimum", "maximum", "precision", "scale", "offset"]
        values = [getattr(node, name, bool)() for name in names]
        found[node.pathName()] = type(node), *values
    return found


def _contents(path):
    image = libe57.ImageFile(str(path), "r")
    found = _described(image, image.root(), {})
    spaces = range(image.extensionsCount())
    found |= {image.extensionsPrefix(n): image.extensionsUri(n) for n in spaces}
    image.close()
    return found


def _is_same(old, new):
    if not (isinstance(old, tuple) and isinstance(new, tuple)) or old == new:
        return old == new
    if isinstance(old[0], tuple):  # A field: libE57 writes a float32's limits with eight digits.
        limits = np.allclose(old[0][1:5], new[0][1:5], 1e-7, 0)
        return limits and (old[0][5:], old[1]) == (new[0][5:], new[1])
    return libe57.E57_SINGLE in old[5:6] and np.float32(old[1]) == np.float32(new[1])


def labels_in_e57(source, target):
    """Checks that all else is as it was."""
    old, new = _contents(source), _contents(target)
    parts = [new.pop(name)[1] for name in list(new) if name.endswith(f"/points/{LABEL}")]
    assert new.pop("skerry")
    if "" not in old:
        new.pop("", None)
    changed = [name for name in old | new if not _is_same(old.get(name), new.get(name))]
    assert not changed, [
        (name, str(old.get(name))[:200], str(new.get(name))[:200]) for name in changed
    ]
    return np.frombuffer(b"".join(parts), np.int64)
