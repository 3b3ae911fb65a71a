# Sets up the files of a part that is built on the iterator.
# skerry_dense_kernels(<part> LOOPS <file>... CUDA <file>... DISPATCH <file>...)
#   LOOPS     hold the loops that the compiler vectorises;
#   CUDA      are added to the part in a build with CUDA;
#   DISPATCH  call visit_platform.
function(skerry_dense_kernels part)
  cmake_parse_arguments(ARG "" "" "LOOPS;CUDA;DISPATCH" ${ARGN})

  # A short loop that happens to cross a cache line loses a quarter of its speed.
  target_compile_options(skerry_${part}_objects PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-falign-loops=64>)

  # errno and traps would keep square roots and selections scalar. Without contraction, a loop's
  # body and its tail round alike. Unrolled and vectorised tails would treble the code.
  set_property(SOURCE ${ARG_LOOPS} APPEND PROPERTY COMPILE_OPTIONS
    -fno-math-errno -fno-trapping-math -ffp-contract=off -fopenmp-simd)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    set_property(SOURCE ${ARG_LOOPS} APPEND PROPERTY COMPILE_OPTIONS
      --param=vect-epilogues-nomask=0 --param=max-completely-peel-times=8)
  endif()

  if(SKERRY_HAS_CUDA)
    skerry_device_sources(${ARG_CUDA})
    target_sources(skerry_${part}_objects PRIVATE ${ARG_CUDA})
    set_property(SOURCE ${ARG_DISPATCH} APPEND PROPERTY COMPILE_DEFINITIONS SKERRY_CUDA_KERNELS)
  endif()
endfunction()
