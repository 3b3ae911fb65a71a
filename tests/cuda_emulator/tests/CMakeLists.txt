skerry_emulate_sources(kernel_test.cu runtime_test.cu)
add_executable(cuda_emulator_test kernel_test.cu runtime_test.cu)
target_link_libraries(cuda_emulator_test PRIVATE skerry_cuda_emulator skerry_test_main)
target_compile_options(cuda_emulator_test PRIVATE -O0)
add_test(NAME cuda_emulator_test COMMAND cuda_emulator_test)
# Symbolising the death tests' expected reports would take most of the time.
set_tests_properties(cuda_emulator_test PROPERTIES ENVIRONMENT_MODIFICATION
  "ASAN_OPTIONS=string_append::symbolize=0")
