"""Small recordings, written and read back by rosbags and mcap, with no code of Skerry."""

import functools
import sqlite3

import numpy as np
import pytest

pytest.importorskip("rosbags")
pytest.importorskip("mcap")

from mcap import records as mcap_records
from mcap import writer as mcap_writer
from mcap.reader import make_reader
from mcap.stream_reader import StreamReader
from rosbags import interfaces, rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

CLOUD, CUSTOM = "sensor_msgs/msg/PointCloud2", "farm_msgs/msg/Cow"
START, PERIOD = 1_700_000_000 * 10**9, 10**8
DATATYPES = {code: n for n, code in enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"], 1)}
PLAIN = np.dtype([(name, "<f4") for name in ("x", "y", "z", "intensity")])
FOREVER = interfaces.QosTime(2**31 - 1, 0)
SENSOR_QOS = interfaces.Qos(
    interfaces.QosHistory.KEEP_LAST,
    5,
    interfaces.QosReliability.BEST_EFFORT,
    interfaces.QosDurability.TRANSIENT_LOCAL,
    FOREVER,
    FOREVER,
    interfaces.QosLiveliness.AUTOMATIC,
    FOREVER,
    False,
)


@functools.cache
def store_of(is_ros1):
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_JAZZY)
    store.register(get_types_from_msg("string name", CUSTOM))
    return store


def is_ros1(kind):
    return kind.startswith("ros1")


def cloud_of(points, dtype=PLAIN, height=1, row_padding=0, **changes):
    """The fields of a PointCloud2. Those of `dtype`'s that are named as PLAIN's get `points`."""
    records = np.frombuffer(bytearray(b"\xa5" * (len(points) * dtype.itemsize)), dtype)
    for name in dtype.names:
        if name.lower() in PLAIN.names:
            records[name] = points[:, PLAIN.names.index(name.lower())]
    width = len(points) // height
    rows = records.view(np.uint8).reshape(height, width * dtype.itemsize)
    rows = np.pad(rows, [(0, 0), (0, row_padding)], constant_values=0xFF)
    fields = [(n, at, DATATYPES[t.str[1:]], 1) for n, (t, at) in dtype.fields.items()]
    cloud = {"height": height, "width": width, "fields": fields, "data": rows.ravel()}
    cloud |= {"point_step": dtype.itemsize, "row_step": rows.shape[1], "is_dense": False}
    return cloud | {"is_bigendian": dtype[0].str[0] == ">"} | changes


def encoded(kind, number, content):
    """A cloud for a dictionary, and a message of a custom type for a text."""
    store = store_of(is_ros1(kind))
    if isinstance(content, str):
        message = store.types[CUSTOM](content)
    else:
        stamp = store.types["builtin_interfaces/msg/Time"](1000 + number, 7)
        header = store.types["std_msgs/msg/Header"](*[number] * is_ros1(kind), stamp, "lidar")
        fields = [store.types["sensor_msgs/msg/PointField"](*f) for f in content["fields"]]
        message = store.types[CLOUD](header=header, **content | {"fields": fields})
    serialize = store.serialize_ros1 if is_ros1(kind) else store.serialize_cdr
    return message.__msgtype__, bytes(serialize(message, message.__msgtype__))


def decoded(kind, data, name=CLOUD, store=None):
    store = store or store_of(is_ros1(kind))
    return (store.deserialize_ros1 if is_ros1(kind) else store.deserialize_cdr)(data, name)


def points_in(cloud):
    """As records that have the points' padding."""
    order, codes = ">" if cloud.is_bigendian else "<", list(DATATYPES)
    layout = {"names": [f.name for f in cloud.fields], "offsets": [f.offset for f in cloud.fields]}
    layout["formats"] = [order + codes[f.datatype - 1] for f in cloud.fields]
    assert len(cloud.data) == cloud.height * cloud.row_step
    assert cloud.row_step == cloud.width * cloud.point_step
    return np.frombuffer(cloud.data, np.dtype(layout | {"itemsize": cloud.point_step}))


def record(folder, kind, messages):
    """ros1, ros1-mcap, mcap, folder-sqlite3 or folder-mcap, then + and a compression."""
    storage, _, packing = kind.partition("+")
    rows = (
        (topic, START + n * PERIOD, *encoded(kind, n, content))
        for n, (topic, content) in enumerate(messages)
    )
    if storage in ("mcap", "ros1-mcap"):
        return _record_mcap(folder / "drive.mcap", kind, packing, rows)
    if storage == "ros1":
        path, settings = folder / "drive.bag", {"callerid": "/driver", "latching": 1}
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = 10_000
        if packing:
            writer.set_compression(writer.CompressionFormat[packing.upper()])
    else:
        path, settings = folder / "drive", {"offered_qos_profiles": [SENSOR_QOS]}
        plugin = rosbag2.StoragePlugin[storage.removeprefix("folder-").upper()]
        writer = rosbag2.Writer(path, version=8 if packing else 9, storage_plugin=plugin)
        writer.set_custom_data("driver", "Zoë: 007")
        if packing:
            mode = rosbag2.CompressionMode[packing.upper()]
            writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
    connections, store = {}, store_of(is_ros1(kind))
    with writer:
        for topic, time, name, data in rows:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, name, typestore=store, **settings)
            writer.write(connections[topic], time, data)
    return path


def _record_mcap(path, kind, packing, rows):
    """`bare` has no chunks and no summary."""
    version, channels = 1 if is_ros1(kind) else 2, {}
    settings = {"chunk_size": 10_000, "enable_data_crcs": packing != "bare"}
    if packing == "bare":
        flags = "use_chunking repeat_channels repeat_schemas use_statistics use_summary_offsets"
        settings |= dict.fromkeys(flags.split(), False) | {
            "index_types": mcap_writer.IndexType.NONE
        }
    else:
        settings["compression"] = mcap_writer.CompressionType[packing.upper() or "NONE"]
    writer = mcap_writer.Writer(str(path), **settings)
    writer.start(f"ros{version}")
    writer.add_attachment(1, 2, "calibration.yaml", "text/yaml", b"\0\xff height: 1.73")
    writer.add_metadata("drive", {"driver": "Zoë"})
    writer.add_message(writer.register_channel("/notes", "json", 0), START, b"{}", 5)
    for number, (topic, time, name, data) in enumerate(rows):
        if topic not in channels:
            text, _ = store_of(version == 1).generate_msgdef(name, ros_version=version)
            name = name.replace("/msg/", "/") if version == 1 else name
            schema = writer.register_schema(name, f"ros{version}msg", text.encode())
            encoding = "ros1" if version == 1 else "cdr"
            channels[topic] = writer.register_channel(topic, encoding, schema, {"latching": "true"})
        writer.add_message(channels[topic], time, data, time - 3, number)
    writer.finish()
    return path


def contents(path):
    """What describes each topic, the messages in order, and whatever else the recording holds."""
    if path.suffix == ".mcap":
        return _mcap_contents(path)
    with (rosbag1.Reader if path.suffix == ".bag" else rosbag2.Reader)(path) as reader:
        topics = {}
        for each in reader.connections:
            topics.setdefault(each.topic, []).append(
                (each.msgtype, each.msgdef, each.digest, each.ext)
            )
        messages = [(c.topic, time, (), bytes(data)) for c, time, data in reader.messages()]
        counts = {reader.message_count, sum(each.msgcount for each in reader.connections)}
        assert counts == {len(messages)}, f"rosbags gives {len(messages)} messages of {counts}"
        others = [reader.start_time, reader.end_time]
        if path.suffix == ".bag":
            others.append([chunk.decompressor for chunk in reader.chunks.values()])
        else:
            others.append(reader.storage.metadata._replace(message_count=0))
    if path.is_dir():
        others += [_mcap_contents(part)[2] for part in sorted(path.glob("*.mcap"))]
        for part in sorted(path.glob("*.db3")):
            database = sqlite3.connect(f"{part.absolute().as_uri()}?immutable=1", uri=True)
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            database.close()
        others.append(sorted(str(each.relative_to(path)) for each in path.rglob("*")))
    return topics, messages, others


def _mcap_contents(path):
    with path.open("rb") as file:
        records = list(StreamReader(file, emit_chunks=True, validate_crcs=True).records)
        file.seek(0)
        reader, topics, messages = make_reader(file, validate_crcs=True), {}, []
        for schema, channel, m in reader.iter_messages():
            topics[channel.topic] = [(schema, channel.message_encoding, channel.metadata)]
            messages.append((channel.topic, m.log_time, (m.publish_time, m.sequence), m.data))
        kinds = mcap_records.Header, mcap_records.Attachment, mcap_records.Metadata
        others = [each for each in records if isinstance(each, kinds)]
        if (summary := reader.get_summary()) and summary.statistics:
            assert summary.statistics.message_count == len(messages)
            indexed = [*reader.iter_attachments(), *reader.iter_metadata()]
            assert all(each in others for each in indexed)
    return (
        topics,
        messages,
        others + [r.compression for r in records if hasattr(r, "uncompressed_crc")],
    )


def added_to(source, output, topic, new_topic):
    """Checks that all else is as it was. Gives the new topic's description, and its messages."""
    (topics, messages, others), (new_topics, new_messages, new_others) = map(
        contents, (source, output)
    )
    (described,) = new_topics.pop(new_topic)
    assert (new_topics, new_others) == (topics, others)
    assert [message for message in new_messages if message[0] != new_topic] == messages
    added = [message for message in new_messages if message[0] == new_topic]
    assert [m[1:3] for m in added] == [m[1:3] for m in messages if m[0] == topic]
    return described, [message[3] for message in added]
