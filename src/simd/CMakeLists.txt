skerry_add_part(simd
  SOURCES gemm.cc integer_gemm.cc peak.cc targets.cc winograd.cc
  USES core
  LIBRARIES hwy::hwy)

# A fused multiply-add would round differently from a target that has none.
set_source_files_properties(integer_gemm.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

skerry_sanitize_lightly(gemm.cc integer_gemm.cc winograd.cc)
