if(SKERRY_CUDA)
  set(cuda_solver cuda/lapack.cc)
else()
  set(cuda_solver no_cusolver.cc)
endif()
skerry_device_sources(pivots.cc unpack.cc)

skerry_add_part(linalg
  SOURCES addr.cc cpu/addr.cc cpu/lapack.cc lu.cc matmul.cc pivots.cc unpack.cc ${cuda_solver}
  USES elementwise iterator libraries
  LIBRARIES skerry_cuda_runtime)

# Otherwise each complex product is followed by a test for NaN, and each quotient is a call.
set_source_files_properties(cpu/lapack.cc PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fcx-fortran-rules>)
skerry_dense_kernels(linalg LOOPS cpu/addr.cc cpu/lapack.cc CUDA cuda/addr.cu DISPATCH addr.cc)
