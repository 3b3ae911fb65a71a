skerry_add_part(elementwise
  SOURCES elementwise.cc cpu/complex_quotient.cc cpu/halves.cc cpu/kernels.cc
  USES iterator
  LIBRARIES hwy::hwy skerry_cuda_runtime)
skerry_sanitize_lightly(cpu/halves.cc)
skerry_dense_kernels(elementwise
  LOOPS cpu/complex_quotient.cc cpu/kernels.cc CUDA cuda/kernels.cu DISPATCH elementwise.cc)
