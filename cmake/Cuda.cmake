# The CUDA back end: built by nvcc, built against the emulator, or left out. It gives
#   SKERRY_HAS_CUDA        true in the first two cases;
#   skerry_cuda_runtime    CUDA's runtime headers and library, for host code that calls them;
#   skerry_device_sources  see below.

if(SKERRY_CUDA AND SKERRY_CUDA_EMULATED)
  message(FATAL_ERROR "Choose one of SKERRY_CUDA and SKERRY_CUDA_EMULATED")
endif()

# What nvcc needs for a file that uses for_range. skerry::skerry passes them on to its users.
set(SKERRY_NVCC_OPTIONS
  "$<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:--extended-lambda;--expt-relaxed-constexpr>")

set(SKERRY_HAS_CUDA OFF)
add_library(skerry_cuda_runtime INTERFACE)

if(SKERRY_CUDA)
  set(SKERRY_HAS_CUDA ON)
  find_package(CUDAToolkit 12.2 REQUIRED)
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # A cubin runs on later minor versions too. The last has PTX, for cards that are yet to come.
    # Jetson Orin, 87, runs no cubin of a desktop card.
    if(CUDAToolkit_VERSION VERSION_LESS 12.8)
      set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 86-real 87-real 90)
    else()
      set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 86-real 87-real 90 100-real 120)
    endif()
  endif()
  enable_language(CUDA)
  include(${CMAKE_CURRENT_LIST_DIR}/CudaStandard.cmake)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_STANDARD_REQUIRED ON)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

  # Static, so that the library loads on a machine without CUDA.
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  target_link_libraries(skerry_cuda_runtime INTERFACE CUDA::cudart_static)
  target_compile_options(skerry_options INTERFACE "${SKERRY_NVCC_OPTIONS}"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra,-Wno-subobject-linkage,-fvisibility-inlines-hidden>"
    "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${SKERRY_WERROR}>>:--Werror=all-warnings>")
  # Otherwise only PTX is compressed, and the kernels are most of the library's size.
  target_compile_options(skerry_options INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:-Xfatbin=-compress-all>)
  # fmt 9 turns constexpr off for nvcc, and then fails its own check of format strings.
  target_compile_definitions(skerry_options INTERFACE
    $<$<COMPILE_LANGUAGE:CUDA>:FMT_USE_CONSTEXPR=1>)
elseif(SKERRY_CUDA_EMULATED)
  set(SKERRY_HAS_CUDA ON)
  add_subdirectory(tests/cuda_emulator EXCLUDE_FROM_ALL)
  target_link_libraries(skerry_cuda_runtime INTERFACE skerry_cuda_emulator)
endif()

# Marks .cc or .cu files that hold device code, so that they are compiled as CUDA when the build has
# it. Call it in the directory that defines their target. A .cu file is for CUDA builds alone, so
# list it under SKERRY_HAS_CUDA.
function(skerry_device_sources)
  set_property(SOURCE ${ARGN} PROPERTY SKERRY_DEVICE ON)
  if(SKERRY_CUDA)
    set_property(SOURCE ${ARGN} PROPERTY LANGUAGE CUDA)
    set_property(SOURCE ${ARGN} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
  elseif(SKERRY_CUDA_EMULATED)
    skerry_emulate_sources(${ARGN})
  endif()
endfunction()
