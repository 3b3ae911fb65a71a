skerry_require_headers(stb HEADER stb_image_write.h
  URL https://github.com/nothings/stb/archive/5736b15f7ea0ffb08dd38af21067c314d6a3aae9.tar.gz)

add_library(skerry_lidar_scans STATIC read_scan.cc)
target_compile_definitions(skerry_lidar_scans PRIVATE
  SKERRY_DEMO_SCAN="${CMAKE_CURRENT_SOURCE_DIR}/street.i16")
target_include_directories(skerry_lidar_scans PUBLIC ..)
target_link_libraries(skerry_lidar_scans PUBLIC skerry_options)

add_library(skerry_lidar STATIC
  backbone_demo.cc birds_eye.cc canvas.cc demo.cc top_view.cc write_rows.cc)
target_link_libraries(skerry_lidar PUBLIC skerry_lidar_scans PRIVATE skerry_cli11 skerry_stb)
