skerry_device_sources(convert.cc means.cc)

skerry_add_part(attention
  SOURCES
    build_pattern.cc
    convert.cc
    lists.cc
    means.cc
    operands.cc
    part.cc
    pattern.cc
    pattern_ops.cc
    plan.cc
    sparse_attention.cc
    split.cc
    cpu/backward.cc
    cpu/forward.cc
    cpu/lists.cc
    cpu/patches.cc
    cpu/primitives.cc
    cpu/products.cc
    cpu/softmax.cc
  USES core elementwise iterator op_support reduce simd
  LIBRARIES hwy::hwy skerry_cuda_runtime)
skerry_sanitize_lightly(cpu/lists.cc cpu/patches.cc cpu/primitives.cc)

if(SKERRY_HAS_CUDA)
  set(cuda_kernels
    cuda/backward.cu
    cuda/division.cu
    cuda/entries.cu
    cuda/forward.cu
    cuda/lists.cu
    cuda/padding.cu
    cuda/products.cu
    cuda/softmax.cu
    cuda/tile_backward.cu
    cuda/tile_forward.cu)
  skerry_device_sources(${cuda_kernels})
  target_sources(skerry_attention_objects PRIVATE ${cuda_kernels} cuda/gpu_plan.cc)
  set_property(SOURCE build_pattern.cc lists.cc part.cc sparse_attention.cc
    APPEND PROPERTY COMPILE_DEFINITIONS SKERRY_CUDA_KERNELS)
endif()
