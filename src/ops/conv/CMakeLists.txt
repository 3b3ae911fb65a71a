set(for_both_platforms
  affine.cc batch_norm.cc choose_sites.cc derive_sites.cc find_sites.cc lattice.cc merge_sites.cc
  moments.cc padding.cc pool_rows.cc row_list.cc sites.cc sparse_dense.cc voxelize.cc)
skerry_device_sources(${for_both_platforms})

skerry_add_part(conv
  SOURCES
    gather_gemm_scatter.cc
    geometry.cc
    listed.cc
    overflow.cc
    packed.cc
    rulebook.cc
    sparse_conv.cc
    sparse_max_pool.cc
    sparse_pool.cc
    ${for_both_platforms}
    cpu/channel_sum.cc
    cpu/integer_product.cc
    cpu/join.cc
    cpu/max_pool.cc
    cpu/outer_product.cc
    cpu/plan.cc
    cpu/reach.cc
    cpu/regroup.cc
    cpu/row_product.cc
    cpu/search.cc
    cpu/strips.cc
  USES core iterator op_support reduce simd
  LIBRARIES hwy::hwy skerry_cuda_runtime)

if(SKERRY_HAS_CUDA)
  set(cuda_kernels
    cuda/channel_sum.cu
    cuda/counts.cu
    cuda/factor.cu
    cuda/integer_product.cu
    cuda/join.cu
    cuda/max_pool.cu
    cuda/outer_product.cu
    cuda/path_bfloat16.cu
    cuda/path_float16.cu
    cuda/path_float32.cu
    cuda/path_float64.cu
    cuda/path_tf32.cu
    cuda/reach.cu
    cuda/row_product.cu
    cuda/tiles.cu)
  skerry_device_sources(${cuda_kernels})
  target_sources(skerry_conv_objects PRIVATE cuda/packed.cc cuda/plan.cc ${cuda_kernels})

  # For the files that can reach `visit_platform`. The CPU kernels keep one set of flags.
  set_property(
    SOURCE gather_gemm_scatter.cc listed.cc packed.cc rulebook.cc sparse_conv.cc sparse_max_pool.cc
           sparse_pool.cc ${for_both_platforms} ${cuda_kernels}
    APPEND PROPERTY COMPILE_DEFINITIONS SKERRY_CUDA_KERNELS)
endif()
