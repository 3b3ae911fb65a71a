# The library is made of parts: the core, and one for each op family. A program in this tree links
# the parts that it uses, and so builds no others.

# What all of the project's own code is compiled with.
add_library(skerry_options INTERFACE)
target_include_directories(skerry_options INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(skerry_options INTERFACE fmt::fmt)
target_compile_options(skerry_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;$<$<BOOL:${SKERRY_WERROR}>:-Werror>>"
  # Vector loops combine conditions with | and &, to stay free of branches, and `omp simd` is
  # only a hint.
  "$<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-bitwise-instead-of-logical;-Wno-pass-failed>")

# Defines the object library skerry_<name>_objects, and skerry::<name> for programs to link.
# skerry_add_part(<name> SOURCES <file>... [USES <part>...] [LIBRARIES <private library>...])
function(skerry_add_part name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES;LIBRARIES" ${ARGN})
  set(objects skerry_${name}_objects)
  add_library(${objects} OBJECT ${ARG_SOURCES})
  target_include_directories(${objects} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${objects} PUBLIC skerry_options PRIVATE ${ARG_LIBRARIES})
  set_target_properties(${objects} PROPERTIES EXCLUDE_FROM_ALL ON)

  list(TRANSFORM ARG_USES PREPEND skerry::)
  add_library(skerry_${name} INTERFACE)
  add_library(skerry::${name} ALIAS skerry_${name})
  target_sources(skerry_${name} INTERFACE $<TARGET_OBJECTS:${objects}>)
  target_link_libraries(skerry_${name} INTERFACE ${objects} ${ARG_USES})
  set_property(GLOBAL APPEND PROPERTY SKERRY_PARTS skerry::${name})
endfunction()

# With checks on their own variables, unrolled vector kernels take many minutes to compile. Accesses
# to the caller's memory are still checked.
function(skerry_sanitize_lightly)
  if(CMAKE_CXX_FLAGS MATCHES "sanitize=address" AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=undefined
      -fno-sanitize-address-use-after-scope --param=asan-instrumentation-with-call-threshold=0)
  endif()
endfunction()
