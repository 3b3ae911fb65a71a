set(for_both_platforms bags.cc groups.cc paths.cc)
skerry_device_sources(${for_both_platforms})

skerry_add_part(rows
  SOURCES class_tree.cc embedding.cc hsigmoid.cc selected_rows.cc ${for_both_platforms} cpu/kernels.cc
  USES core elementwise iterator op_support simd
  LIBRARIES hwy::hwy skerry_cuda_runtime)
skerry_sanitize_lightly(cpu/kernels.cc)

if(SKERRY_HAS_CUDA)
  skerry_device_sources(cuda/kernels.cu)
  target_sources(skerry_rows_objects PRIVATE cuda/kernels.cu)
  set_property(
    SOURCE embedding.cc hsigmoid.cc selected_rows.cc ${for_both_platforms} cuda/kernels.cu
    APPEND PROPERTY COMPILE_DEFINITIONS SKERRY_CUDA_KERNELS)
endif()
