# What the op families share.
skerry_add_part(op_support
  SOURCES cpu/primitives.cc tuning/cache.cc tuning/contest.cc tuning/tuner.cc
  USES core simd
  LIBRARIES skerry_cuda_runtime skerry_json)
if(SKERRY_HAS_CUDA)
  skerry_device_sources(cuda/primitives.cu)
  target_sources(skerry_op_support_objects PRIVATE cuda/primitives.cu)
endif()

add_subdirectory(conv)
add_subdirectory(iterator)
add_subdirectory(elementwise)
add_subdirectory(reduce)
add_subdirectory(attention)
add_subdirectory(linalg)
add_subdirectory(maps)
add_subdirectory(rows)
add_subdirectory(rowwise)
add_subdirectory(optim)
add_subdirectory(boxes)
add_subdirectory(points)
