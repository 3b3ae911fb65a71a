skerry_require_headers(cli11 HEADER CLI/CLI.hpp SUBDIR include
  URL https://github.com/CLIUtils/CLI11/archive/refs/tags/v2.4.2.tar.gz)

add_subdirectory(lidar)
add_executable(lidar_backbone lidar_backbone.cc)
target_link_libraries(lidar_backbone PRIVATE skerry::network skerry_lidar)

add_executable(label_scan label_scan.cc)
target_link_libraries(label_scan PRIVATE skerry::network skerry_lidar)
target_compile_definitions(label_scan PRIVATE
  SKERRY_DEMO_MODEL="${CMAKE_CURRENT_SOURCE_DIR}/lidar/street_unet.safetensors"
  SKERRY_DEMO_DETECTOR="${CMAKE_CURRENT_SOURCE_DIR}/lidar/street_detector.safetensors")

add_executable(detect_boxes detect_boxes.cc)
target_link_libraries(detect_boxes PRIVATE skerry::network skerry_lidar_scans)

skerry_device_sources(custom_ops.cc)
add_executable(custom_ops custom_ops.cc)
target_link_libraries(custom_ops PRIVATE skerry::iterator)

skerry_device_sources(two_streams.cc)
add_executable(two_streams two_streams.cc)
target_link_libraries(two_streams PRIVATE skerry::core skerry_cli11)

add_executable(word_vectors word_vectors.cc words/corpus.cc words/vectors.cc)
target_include_directories(word_vectors PRIVATE .)
target_link_libraries(word_vectors PRIVATE skerry::optim skerry_cli11)

#These have no device code, and no test runs them there.They are still built when named.
if(SKERRY_CUDA_EMULATED)
  set_target_properties(skerry_lidar lidar_backbone label_scan detect_boxes word_vectors
    PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
