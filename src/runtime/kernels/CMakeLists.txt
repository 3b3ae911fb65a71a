# The CUDA runtime has had cudaLibraryLoadData since 12.8.
if(SKERRY_CUDA AND CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
  set(modules cuda/module.cc cuda/nvrtc.cc)
else()
  set(modules no_modules.cc)
endif()

skerry_add_part(kernels
  SOURCES kernel.cc launch_shape.cc module.cc ${modules}
  USES core
  LIBRARIES skerry_cuda_runtime ${CMAKE_DL_LIBS})
