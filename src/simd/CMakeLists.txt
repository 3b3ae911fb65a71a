skerry_add_part(simd SOURCES gemm.cc integer_gemm.cc peak.cc targets.cc USES core LIBRARIES hwy::hwy)

# A fused multiply-add would round differently from a target that has none.
set_source_files_properties(integer_gemm.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

# With checks on their own variables the register tiles take many minutes to compile. Accesses to
# the caller's memory are still checked.
if(CMAKE_CXX_FLAGS MATCHES "sanitize=address" AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set_property(SOURCE gemm.cc integer_gemm.cc APPEND PROPERTY COMPILE_OPTIONS
    "-fno-sanitize=undefined;-fno-sanitize-address-use-after-scope;--param=asan-instrumentation-with-call-threshold=0")
endif()
