set(for_both_platforms find_cells.cc move_cells.cc pairing.cc)
if(SKERRY_HAS_CUDA)
  list(APPEND for_both_platforms cuda/list_pairs.cc)
endif()
skerry_device_sources(${for_both_platforms})

skerry_add_part(maps
  SOURCES cpu/list_pairs.cc cpu/winograd.cc cpu/winograd_codes.cc cpu/winograd_tiles.cc
    cpu/winograd_weight.cc ${for_both_platforms}
  USES conv simd
  LIBRARIES skerry_cuda_runtime)
skerry_dense_kernels(maps DISPATCH ${for_both_platforms})
