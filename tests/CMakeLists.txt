skerry_require(GTest URL https://github.com/google/googletest/archive/refs/tags/v1.15.2.tar.gz
  OFF INSTALL_GTEST)

# References and kernels in tests.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O1>)

add_library(skerry_test_main STATIC support/main.cc)
target_link_libraries(skerry_test_main PUBLIC GTest::gmock PRIVATE skerry_options)
target_compile_definitions(skerry_test_main PRIVATE
  SKERRY_ALLOWED_SKIPS="${CMAKE_CURRENT_SOURCE_DIR}/allowed_skips.txt")

add_library(skerry_test_support INTERFACE)
target_include_directories(skerry_test_support INTERFACE .)
target_link_libraries(skerry_test_support INTERFACE skerry_options skerry_test_main)

# What the tests need that are not labelled slow.
add_custom_target(quick_tests)
add_dependencies(quick_tests custom_ops skerry)

# One program, and one ctest entry. Instantiating and optimising GoogleTest's templates is most of
# what a test costs, so its files are compiled together and unoptimised.
# skerry_add_test(<name> SOURCES <file>... LIBRARIES <part or library>...)
function(skerry_add_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name}_test ${ARG_SOURCES})
  target_link_libraries(${name}_test PRIVATE skerry_test_support ${ARG_LIBRARIES})
  target_compile_options(${name}_test PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  # ASan still sees a test read what the library has freed. The library keeps every check.
  if(CMAKE_CXX_FLAGS MATCHES "sanitize=address")
    target_compile_options(${name}_test PRIVATE
      -fno-sanitize=undefined -fno-sanitize-address-use-after-scope)
  endif()
  set_target_properties(${name}_test PROPERTIES UNITY_BUILD ON)
  add_dependencies(quick_tests ${name}_test)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
endfunction()

if(SKERRY_HAS_CUDA)
  skerry_device_sources(cuda_intrinsics/intrinsics_test.cu)
  skerry_add_test(cuda_intrinsics SOURCES cuda_intrinsics/intrinsics_test.cu
    LIBRARIES skerry_cuda_runtime)
endif()
set(SKERRY_CUTLASS_INCLUDE "" CACHE PATH "CUTLASS's headers, to check the emulator's layouts")
if(SKERRY_CUDA AND SKERRY_CUTLASS_INCLUDE)
  skerry_add_test(layouts SOURCES cuda_intrinsics/layouts_test.cc LIBRARIES CUDA::toolkit)
  target_include_directories(layouts_test SYSTEM PRIVATE ${SKERRY_CUTLASS_INCLUDE}
    ${CUDAToolkit_INCLUDE_DIRS}/cccl)
endif()
if(SKERRY_CUDA_EMULATED)
  add_subdirectory(cuda_emulator/tests)
endif()

add_subdirectory(runtime)
add_subdirectory(ops)
add_subdirectory(properties)
add_subdirectory(tensor)

skerry_add_test(base SOURCES base/half_test.cc)
skerry_add_test(nn SOURCES examples/backbone_test.cc network/layers_test.cc network/weights_test.cc
  LIBRARIES skerry_op_test_support skerry_lidar_scans skerry::network)

# The integer kernels' loops with the dot instructions emulated, for processors that lack them.
add_library(skerry_emulated_dots OBJECT network/emulated_dots.cc)
target_include_directories(skerry_emulated_dots PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(skerry_emulated_dots PRIVATE skerry_options hwy::hwy)
target_compile_options(skerry_emulated_dots PRIVATE -ffp-contract=off -fno-sanitize=all)

skerry_add_test(network
  SOURCES network/detection_test.cc
    network/edgeless_test.cc network/file_test.cc network/integer_test.cc network/network_test.cc
    network/maps_test.cc network/passes_test.cc network/steps_test.cc network/typed_test.cc
  LIBRARIES skerry_op_test_support skerry_emulated_dots skerry_json skerry::network)
target_include_directories(network_test PRIVATE ${PROJECT_SOURCE_DIR}/src)
if(SKERRY_HAS_CUDA)
  target_sources(network_test PRIVATE network/queued_test.cc)
  target_link_libraries(network_test PRIVATE skerry_cuda_runtime)
endif()
skerry_add_test(scan SOURCES network/merge_test.cc network/patches_test.cc network/scan_test.cc
  LIBRARIES skerry_op_test_support skerry_cuda_runtime skerry_json skerry::network)

# Sanitizer builds cannot be linked from outside without their flags.
if(TARGET skerry AND NOT CMAKE_CXX_FLAGS MATCHES sanitize AND NOT CMAKE_CROSSCOMPILING)
  set(prefix ${CMAKE_CURRENT_BINARY_DIR}/prefix)
  add_test(NAME install COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${prefix})
  add_test(NAME installed_package COMMAND ${CMAKE_CTEST_COMMAND}
    --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/install ${CMAKE_CURRENT_BINARY_DIR}/user
    --build-generator ${CMAKE_GENERATOR} --build-options -DCMAKE_PREFIX_PATH=${prefix}
    --test-command user)
  set_tests_properties(install PROPERTIES FIXTURES_SETUP prefix)
  set_tests_properties(installed_package PROPERTIES FIXTURES_REQUIRED prefix)

  # Never built: this gives the linter the file's flags.
  add_executable(user EXCLUDE_FROM_ALL install/main.cc)
  target_link_libraries(user PRIVATE skerry::skerry)
endif()
