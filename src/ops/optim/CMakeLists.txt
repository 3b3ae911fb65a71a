skerry_add_part(optim
  SOURCES gradient_norm.cc optimizers.cc step.cc cpu/update.cc
  USES core elementwise iterator reduce rows simd
  LIBRARIES hwy::hwy skerry_cuda_runtime)
skerry_sanitize_lightly(cpu/update.cc)

if(SKERRY_HAS_CUDA)
  skerry_device_sources(cuda/update.cu)
  target_sources(skerry_optim_objects PRIVATE cuda/update.cu)
  set_property(SOURCE step.cc cuda/update.cu APPEND PROPERTY COMPILE_DEFINITIONS SKERRY_CUDA_KERNELS)
endif()
