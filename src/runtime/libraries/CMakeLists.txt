skerry_require_headers(kissfft HEADER kissfft.hh
  URL https://github.com/mborgerding/kissfft/archive/refs/tags/131.1.0.tar.gz)
skerry_require_headers(random123 HEADER Random123/philox.h SUBDIR include
  URL https://github.com/DEShawResearch/random123/archive/refs/tags/v1.14.0.tar.gz)

if(SKERRY_CUDA)
  set(cuda_libraries cuda/blas.cc cuda/fft.cc)
else()
  set(cuda_libraries no_cuda_libraries.cc)
endif()
skerry_device_sources(philox.cc strided_kernels.cc)

skerry_add_part(libraries
  SOURCES
    blas.cc
    cpu/blas.cc
    cpu/few_vectors.cc
    cpu/product.cc
    fft.cc
    cpu/fft.cc
    cpu/line_fft.cc
    philox.cc
    random.cc
    strided.cc
    strided_kernels.cc
    ${cuda_libraries}
  USES core simd
  LIBRARIES hwy::hwy skerry_cuda_runtime skerry_kissfft skerry_random123 ${CMAKE_DL_LIBS})
# Without contraction, a loop's body and its tail round alike.
set_source_files_properties(cpu/few_vectors.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
skerry_sanitize_lightly(cpu/few_vectors.cc cpu/product.cc)

# Otherwise each complex product is followed by a test for NaN.
set_source_files_properties(cpu/blas.cc cpu/line_fft.cc PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fcx-limited-range>)
