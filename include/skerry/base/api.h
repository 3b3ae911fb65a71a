// Macros that mark exported symbols and code that runs on both platforms.
#pragma once

#define SKERRY_API __attribute__((visibility("default")))

// Defined where the compiler of this file can build CUDA kernels.
#if defined(__CUDACC__) && !defined(SKERRY_DEVICE_CODE)
#define SKERRY_DEVICE_CODE 1
#endif

#if defined(__CUDACC__)
#define SKERRY_HOST_DEVICE __host__ __device__
#else
#define SKERRY_HOST_DEVICE
#endif
