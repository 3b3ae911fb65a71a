if(SKERRY_CUDA)
  set(cuda_solver cuda/lapack.cc)
else()
  set(cuda_solver no_cusolver.cc)
endif()
skerry_device_sources(pivots.cc)

skerry_add_part(linalg
  SOURCES
    addr.cc cpu/addr.cc cpu/lapack.cc cpu/product.cc cpu/shared_lu.cc lu.cc matmul.cc pivots.cc
    ${cuda_solver}
  USES elementwise iterator libraries
  LIBRARIES hwy::hwy skerry_cuda_runtime)
skerry_sanitize_lightly(cpu/product.cc)
skerry_dense_kernels(linalg LOOPS cpu/addr.cc CUDA cuda/addr.cu DISPATCH addr.cc)
