set(sources device_test.cc diagnostics_test.cc memory_test.cc parallel_test.cc quota_test.cc
  stream_test.cc)
if(SKERRY_HAS_CUDA)
  list(APPEND sources capture_test.cc cuda_test.cc)
endif()
if(SKERRY_CUDA_EMULATED)
  list(APPEND sources cuda_fault_test.cc)
endif()
# ThreadSanitizer cannot follow a process with threads through fork.
if(NOT SKERRY_PLAIN_THREADS)
  list(APPEND sources process_test.cc)
endif()

skerry_device_sources(for_range_test.cc)
skerry_add_test(runtime SOURCES ${sources} for_range_test.cc
  LIBRARIES skerry::core skerry_cuda_runtime skerry_json skerry_stacktrace)
target_include_directories(runtime_test PRIVATE ${PROJECT_SOURCE_DIR}/src)
skerry_add_test(stress SOURCES stress_test.cc LIBRARIES skerry::core)

# It has a loop of billions of indices.
set_property(SOURCE for_range_test.cc APPEND PROPERTY COMPILE_OPTIONS $<$<COMPILE_LANGUAGE:CXX>:-O1>)

set(devices cpu)
if(SKERRY_HAS_CUDA)
  list(APPEND devices cuda)
endif()
foreach(device ${devices})
  add_test(NAME two_streams_${device} COMMAND two_streams --device ${device})
  add_test(NAME two_streams_${device}_without_wait
    COMMAND two_streams --device ${device} --without-wait)
  set_tests_properties(two_streams_${device} two_streams_${device}_without_wait PROPERTIES
    LABELS slow ENVIRONMENT "SKERRY_CHECK=leaks,races"
    SKIP_REGULAR_EXPRESSION "there is no cuda device")
  set_tests_properties(two_streams_${device} PROPERTIES FAIL_REGULAR_EXPRESSION "skerry: ")
  set_tests_properties(two_streams_${device}_without_wait PROPERTIES PASS_REGULAR_EXPRESSION
    "race: 'square' on stream 'compute' writes .* that 'copy' on stream 'upload' writes")
endforeach()

add_subdirectory(kernels)
add_subdirectory(libraries)
