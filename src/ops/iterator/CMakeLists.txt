skerry_add_part(iterator
  SOURCES
    cpu/convert.cc
    copy.cc
    map.cc
    cpu/map.cc
    print.cc
    promotion.cc
    reduce.cc
    cpu/reduce.cc
    shape.cc
    cpu/stage.cc
    ../../simd/arrays.cc
  USES core simd
  LIBRARIES hwy::hwy skerry_cuda_runtime)
skerry_dense_kernels(iterator LOOPS cpu/convert.cc CUDA cuda/convert.cu DISPATCH copy.cc)
