set(for_both_platforms
  curves.cc farthest_points.cc neighbours.cc patch_attention.cc segment_reduce.cc tree.cc)
skerry_device_sources(${for_both_platforms})

skerry_add_part(points
  SOURCES ${for_both_platforms} offsets.cc cpu/nearest.cc
  USES attention conv core elementwise iterator op_support rowwise simd
  LIBRARIES hwy::hwy skerry_cuda_runtime)

# A fused multiply-add would break ties differently from target to target.
set_source_files_properties(cpu/nearest.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
skerry_sanitize_lightly(cpu/nearest.cc)
