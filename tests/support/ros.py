"""ROS 2 bags, written by rosbags' own writer."""

import shutil
import struct

import cv2
import numpy as np
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation

TYPES = get_typestore(Stores.ROS2_JAZZY)
START_NS = 1_700_000_000 * 10**9
STEP_NS = 33_000_000
LATENCY_NS = 21_000_000
OPTICAL = "camera_color_optical_frame"
BODY_T_OPTICAL = np.array([[0.0, 0, 1, 0.03], [-1, 0, 0, 0.01], [0, -1, 0, 0.2], [0, 0, 0, 1]])


def message(kind, *values):
    return TYPES.types[kind.replace("/", "/msg/")](*values)


def header(time_ns, frame):
    return message("std_msgs/Header", message("builtin_interfaces/Time", *divmod(int(time_ns), 10**9)), frame)


def image(time_ns, pixels, encoding, frame=OPTICAL, padding=0):
    rows = np.pad(np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)))
    layout = int(pixels.dtype.byteorder == ">"), rows.shape[1], rows.ravel()
    return message("sensor_msgs/Image", header(time_ns, frame), *pixels.shape[:2], encoding, *layout)


def compressed(time_ns, pixels, method, frame=OPTICAL, inverse=(0, 0)):
    """Colour is in OpenCV's order, as image_transport encodes it."""
    data = cv2.imencode(".jpg" if "jpeg" in method else ".png", pixels)[1].tobytes()
    data = struct.pack("<iff", 0, *inverse) * ("compressedDepth" in method) + data
    return message("sensor_msgs/CompressedImage", header(time_ns, frame), method, np.frombuffer(data, np.uint8))


def info(time_ns, matrix, size, frame=OPTICAL, d=(0,) * 5, p=None, r=None, model="plumb_bob", binning=0, roi=(0,) * 4):
    """`roi` is x, y, height and width."""
    p = np.c_[matrix, np.zeros(3)] if p is None else p
    numbers = (np.ravel(values).astype(float) for values in (d, matrix, np.eye(3) if r is None else r, p))
    region = message("sensor_msgs/RegionOfInterest", *roi, False)
    return message(
        "sensor_msgs/CameraInfo", header(time_ns, frame), *size[::-1], model, *numbers, binning, binning, region
    )


def tf(time_ns, *links):
    """Each link is a parent, a child and parent_T_child in metres."""
    stamped = []
    for parent, child, pose in links:
        turn = message("geometry_msgs/Quaternion", *Rotation.from_matrix(pose[:3, :3]).as_quat())
        transform = message("geometry_msgs/Transform", message("geometry_msgs/Vector3", *pose[:3, 3]), turn)
        stamped.append(message("geometry_msgs/TransformStamped", header(time_ns, parent), child, transform))
    return message("tf2_msgs/TFMessage", stamped)


def write_bag(folder, records, storage="MCAP", compression="NONE"):
    """Each record is a topic, the time at which it was logged, and a message."""
    made = folder.parent / "rosbag2_made"
    made.parent.mkdir(parents=True, exist_ok=True)
    writer, connections = Writer(made, version=9, storage_plugin=StoragePlugin[storage]), {}
    writer.set_compression(CompressionMode[compression], CompressionFormat.ZSTD)
    with writer:
        for topic, logged_ns, fields in sorted(records, key=lambda record: record[1]):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, fields.__msgtype__, typestore=TYPES)
            writer.write(connections[topic], int(logged_ns), TYPES.serialize_cdr(fields, fields.__msgtype__))
    shutil.copytree(made, folder, dirs_exist_ok=True, copy_function=shutil.move)
    shutil.rmtree(made)


def walk_records(walk, is_compressed=True, has_path=True):
    """Record a walk as a robot would: late, with depth a little after colour, and the camera fixed to its base."""
    records = [("/tf_static", START_NS - STEP_NS, tf(0, ("base_link", OPTICAL, BODY_T_OPTICAL)))]
    for index, (colour, depth_mm, pose) in enumerate(zip(walk.colours, walk.depths_mm, walk.poses(), strict=True)):
        time_ns, steps = START_NS + index * STEP_NS, np.rint(depth_mm).astype(np.uint16)
        topics = {"/camera/color/camera_info": info(time_ns, walk.matrix, walk.size)}
        if is_compressed:
            topics["/camera/color/image_raw/compressed"] = compressed(time_ns, colour, "rgb8; jpeg compressed bgr8")
            topics["/camera/depth/image_raw/compressedDepth"] = compressed(
                time_ns + 10**6, steps, "16UC1; compressedDepth png"
            )
        else:
            topics["/camera/color/image_raw"] = image(time_ns, colour, "bgr8")
            topics["/camera/depth/image_raw"] = image(time_ns + 10**6, steps, "16UC1")
        if has_path:
            topics["/tf"] = tf(time_ns, ("odom", "base_link", pose @ np.linalg.inv(BODY_T_OPTICAL)))
        records += [(topic, time_ns + LATENCY_NS, fields) for topic, fields in topics.items()]
    return records


def write_walk(folder, walk, is_compressed=True, storage="MCAP", compression="NONE"):
    write_bag(folder, walk_records(walk, is_compressed), storage, compression)
    return ""
