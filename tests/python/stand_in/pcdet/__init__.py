"""A small project with OpenPCDet's names for its classes and settings, for testing `convert`."""
