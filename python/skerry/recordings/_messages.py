"""Messages from their bytes and back, by rosbags."""

from typing import Any

from skerry.recordings._compression import ZSTD_MAGIC, compress, decompress
from skerry.recordings._recording import Bytes, Definition

CLOUD = "sensor_msgs/msg/PointCloud2"
ENCODINGS = ("ros1", "cdr")


class Codec:
    def __init__(self, encoding: str, is_before_humble: bool) -> None:
        from rosbags.typesys import Stores, get_typestore

        self._is_ros1, self._is_packed = encoding == "ros1", False
        ros2 = Stores.ROS2_FOXY if is_before_humble else Stores.ROS2_HUMBLE
        self._store = get_typestore(Stores.ROS1_NOETIC if self._is_ros1 else ros2)

    def new(self, kind: str, *values: Any, **fields: Any) -> Any:
        """Of a type such as std_msgs/ColorRGBA."""
        return self._store.types[kind.replace("/", "/msg/")](*values, **fields)

    def has_field(self, kind: str, field: str) -> bool:
        return field in dict(self._store.fielddefs[kind.replace("/", "/msg/")][1])

    def definition(self, kind: str) -> Definition:
        name = kind.replace("/", "/msg/")
        text, md5 = self._store.generate_msgdef(name, ros_version=1 if self._is_ros1 else 2)
        if self._is_ros1:
            return Definition(kind, text, md5)
        return Definition(name, text, self._store.hash_rihs01(name))

    def decode_cloud(self, data: Bytes) -> Any:
        """Its points stay where they are in `data`."""
        # A ROS 2 bag may compress each message, and no CDR starts as zstd does.
        self._is_packed = not self._is_ros1 and data[:4] == ZSTD_MAGIC
        plain = decompress("zstd" if self._is_packed else "", data)
        decode = self._store.deserialize_ros1 if self._is_ros1 else self._store.deserialize_cdr
        try:
            return decode(plain, CLOUD)
        except Exception as error:
            raise ValueError(f"it is damaged, or no PointCloud2: {error}") from error

    def encode(self, message: Any) -> Bytes:
        """Compressed if the last cloud was."""
        encode = self._store.serialize_ros1 if self._is_ros1 else self._store.serialize_cdr
        return compress("zstd" if self._is_packed else "", encode(message, message.__msgtype__))
