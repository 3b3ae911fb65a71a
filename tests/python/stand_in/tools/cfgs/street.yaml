POINT_CLOUD_RANGE: [-8, -9.6, -3, 17.6, 9.6, 1]
POINT_FEATURE_ENCODING:
  encoding_type: absolute_coordinates_encoding
  src_feature_list: [x, y, z, intensity]
  used_feature_list: [x, y, z, intensity]
