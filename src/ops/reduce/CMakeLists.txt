skerry_add_part(reduce
  SOURCES cpu/norms.cc reductions.cc cpu/kernels.cc cpu/lanewise.cc cpu/sums.cc
  USES iterator
  LIBRARIES hwy::hwy skerry_cuda_runtime)
skerry_sanitize_lightly(cpu/lanewise.cc cpu/sums.cc)
skerry_dense_kernels(reduce
  LOOPS cpu/norms.cc cpu/kernels.cc CUDA cuda/kernels.cu DISPATCH reductions.cc)
