skerry_add_part(elementwise
  SOURCES elementwise.cc cpu/kernels.cc
  USES iterator
  LIBRARIES skerry_cuda_runtime)
skerry_dense_kernels(elementwise
  LOOPS cpu/kernels.cc CUDA cuda/kernels.cu DISPATCH elementwise.cc)
