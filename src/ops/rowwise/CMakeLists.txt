set(for_both_platforms kernels.cc move_rows.cc)
skerry_device_sources(${for_both_platforms})

skerry_add_part(rowwise
  SOURCES cpu/map.cc ${for_both_platforms}
  USES conv iterator simd
  LIBRARIES skerry_cuda_runtime)
skerry_dense_kernels(rowwise LOOPS cpu/map.cc)
