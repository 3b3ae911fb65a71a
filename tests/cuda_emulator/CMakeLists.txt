find_package(Threads REQUIRED)

add_library(skerry_cuda_emulator STATIC
  src/api_device.cc
  src/api_graph.cc
  src/api_memory.cc
  src/api_pool.cc
  src/api_stream.cc
  src/arguments.cc
  src/async_copy.cc
  src/block.cc
  src/fiber.cc
  src/isolation.cc
  src/launch.cc
  src/memory.cc
  src/queue.cc
  src/runtime.cc
  src/shared_memory.cc
  src/tensor_core.cc)
# One translation unit: parsing the standard headers is most of the time each file takes.
set_target_properties(skerry_cuda_emulator PROPERTIES
  POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_features(skerry_cuda_emulator PUBLIC cxx_std_20)
target_include_directories(skerry_cuda_emulator BEFORE PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(skerry_cuda_emulator PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

option(SKERRY_EMULATED_SM75 "Emulate sm_75, and not sm_80" OFF)
target_compile_definitions(skerry_cuda_emulator PUBLIC
  $<$<BOOL:${SKERRY_EMULATED_SM75}>:SKERRY_EMULATED_SM75>)

# Makes .cu files compile as C++. Call it in the directory that defines their target, and link that
# target to skerry_cuda_emulator.
function(skerry_emulate_sources)
  set_property(SOURCE ${ARGN} PROPERTY LANGUAGE CXX)
  # A source's directories precede its target's, so the twin of intrinsics.cuh always wins.
  set_property(SOURCE ${ARGN} APPEND PROPERTY INCLUDE_DIRECTORIES
    ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/include)
  set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_DEFINITIONS SKERRY_DEVICE_CODE=1)
  # Kernels load through vector types and say `#pragma unroll`.
  set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS
    -include cuda_runtime.h -fno-strict-aliasing -Wno-unknown-pragmas)
endfunction()
