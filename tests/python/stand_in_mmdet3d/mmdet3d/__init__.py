"""A small detector library with the names and settings of mmdetection3d, written for the tests."""
