// The CUDA runtime's types and constants that Skerry uses, with their real names and values.
#pragma once

#include <cstddef>

#define CUDART_VERSION 13000
#define CUDART_CB

// One list gives the enum, cudaGetErrorName and cudaGetErrorString.
#define SKERRY_EMULATOR_ERRORS(X)                                                      \
  X(cudaSuccess, 0, "no error")                                                        \
  X(cudaErrorInvalidValue, 1, "an argument is not valid")                              \
  X(cudaErrorMemoryAllocation, 2, "out of memory")                                     \
  X(cudaErrorInitializationError, 3, "the runtime could not start")                    \
  X(cudaErrorCudartUnloading, 4, "the runtime is unloading")                           \
  X(cudaErrorInvalidConfiguration, 9, "the grid or block is outside the limits")       \
  X(cudaErrorInvalidSymbol, 13, "not a device symbol")                                 \
  X(cudaErrorInvalidMemcpyDirection, 21, "not a copy direction")                       \
  X(cudaErrorStubLibrary, 34, "the driver is a stub")                                  \
  X(cudaErrorInsufficientDriver, 35, "the driver is missing or too old")               \
  X(cudaErrorInvalidDeviceFunction, 98, "not a kernel")                                \
  X(cudaErrorNoDevice, 100, "there is no device")                                      \
  X(cudaErrorInvalidDevice, 101, "no device has that ordinal")                         \
  X(cudaErrorNoKernelImageForDevice, 209, "the kernel was not built for this device")  \
  X(cudaErrorECCUncorrectable, 214, "device memory is corrupt")                        \
  X(cudaErrorPeerAccessUnsupported, 217, "these devices cannot be peers")              \
  X(cudaErrorInvalidResourceHandle, 400, "the handle is dead or of another device")    \
  X(cudaErrorIllegalState, 401, "the resource is in the wrong state")                  \
  X(cudaErrorSymbolNotFound, 500, "no symbol has that name")                           \
  X(cudaErrorNotReady, 600, "the work has not finished")                               \
  X(cudaErrorIllegalAddress, 700, "a kernel used an illegal address")                  \
  X(cudaErrorLaunchOutOfResources, 701, "the launch needs too many resources")         \
  X(cudaErrorLaunchTimeout, 702, "a kernel ran for too long")                          \
  X(cudaErrorPeerAccessAlreadyEnabled, 704, "peer access is on already")               \
  X(cudaErrorPeerAccessNotEnabled, 705, "peer access is off")                          \
  X(cudaErrorAssert, 710, "an assertion failed in a kernel")                           \
  X(cudaErrorHostMemoryAlreadyRegistered, 712, "the range overlaps pinned memory")     \
  X(cudaErrorHostMemoryNotRegistered, 713, "the pointer starts no registered range")   \
  X(cudaErrorHardwareStackError, 714, "a kernel overran its stack")                    \
  X(cudaErrorIllegalInstruction, 715, "a kernel ran an illegal instruction")           \
  X(cudaErrorMisalignedAddress, 716, "a kernel used a misaligned address")             \
  X(cudaErrorInvalidAddressSpace, 717, "a kernel used the wrong address space")        \
  X(cudaErrorInvalidPc, 718, "a kernel jumped to a bad address")                       \
  X(cudaErrorLaunchFailure, 719, "a kernel failed")                                    \
  X(cudaErrorNotPermitted, 800, "the call is not allowed here")                        \
  X(cudaErrorNotSupported, 801, "the call is not supported")                           \
  X(cudaErrorStreamCaptureUnsupported, 900, "not allowed during a capture")            \
  X(cudaErrorStreamCaptureInvalidated, 901, "an earlier error has voided the capture") \
  X(cudaErrorStreamCaptureIsolation, 905, "a capture cannot wait for work outside it") \
  X(cudaErrorCapturedEvent, 907, "the event was recorded in a capture")                \
  X(cudaErrorUnknown, 999, "unknown error")

enum cudaError : int {
#define SKERRY_EMULATOR_ENUMERATOR(name, value, text) name = (value),
  SKERRY_EMULATOR_ERRORS(SKERRY_EMULATOR_ENUMERATOR)
#undef SKERRY_EMULATOR_ENUMERATOR
};
using cudaError_t = cudaError;

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
using cudaMemPool_t = struct CUmemPoolHandle_st*;
using cudaGraph_t = struct CUgraph_st*;
using cudaGraphExec_t = struct CUgraphExec_st*;
using cudaUserObject_t = struct CUuserObject_st*;
using cudaHostFn_t = void (*)(void* user_data);
using cudaStreamCallback_t = void (*)(cudaStream_t stream, cudaError_t status, void* user_data);

#define cudaStreamLegacy (reinterpret_cast<cudaStream_t>(0x1))
#define cudaStreamPerThread (reinterpret_cast<cudaStream_t>(0x2))

inline constexpr unsigned cudaStreamDefault = 0;
inline constexpr unsigned cudaStreamNonBlocking = 1;
inline constexpr unsigned cudaEventDefault = 0;
inline constexpr unsigned cudaEventBlockingSync = 1;
inline constexpr unsigned cudaEventDisableTiming = 2;
inline constexpr unsigned cudaEventWaitDefault = 0;
inline constexpr unsigned cudaHostAllocDefault = 0;
inline constexpr unsigned cudaHostAllocPortable = 1;
inline constexpr unsigned cudaEnableDefault = 0;
inline constexpr unsigned cudaHostAllocMapped = 2;
inline constexpr unsigned cudaHostRegisterDefault = 0;
inline constexpr unsigned cudaHostRegisterPortable = 1;
inline constexpr unsigned cudaHostRegisterMapped = 2;
inline constexpr unsigned cudaUserObjectNoDestructorSync = 1;
inline constexpr unsigned cudaGraphUserObjectMove = 1;
inline constexpr int cudaInvalidDeviceId = -2;

enum cudaStreamCaptureMode : int {
  cudaStreamCaptureModeGlobal = 0,
  cudaStreamCaptureModeThreadLocal = 1,
  cudaStreamCaptureModeRelaxed = 2,
};

enum cudaStreamCaptureStatus : int {
  cudaStreamCaptureStatusNone = 0,
  cudaStreamCaptureStatusActive = 1,
  cudaStreamCaptureStatusInvalidated = 2,
};

struct cudaDeviceProp {
  char name[256];
  size_t totalGlobalMem;
};

enum cudaDeviceAttr : int {
  cudaDevAttrMaxThreadsPerBlock = 1,
  cudaDevAttrMaxBlockDimX = 2,
  cudaDevAttrMaxBlockDimY = 3,
  cudaDevAttrMaxBlockDimZ = 4,
  cudaDevAttrMaxGridDimX = 5,
  cudaDevAttrMaxGridDimY = 6,
  cudaDevAttrMaxGridDimZ = 7,
  cudaDevAttrMaxSharedMemoryPerBlock = 8,
  cudaDevAttrWarpSize = 10,
  cudaDevAttrMaxRegistersPerBlock = 12,
  cudaDevAttrClockRate = 13,
  cudaDevAttrMultiProcessorCount = 16,
  cudaDevAttrEccEnabled = 32,
  cudaDevAttrL2CacheSize = 38,
  cudaDevAttrMaxThreadsPerMultiProcessor = 39,
  cudaDevAttrComputeCapabilityMajor = 75,
  cudaDevAttrComputeCapabilityMinor = 76,
  cudaDevAttrMaxSharedMemoryPerMultiprocessor = 81,
  cudaDevAttrMaxSharedMemoryPerBlockOptin = 97,
  cudaDevAttrMemoryPoolsSupported = 115,
  cudaDevAttrHostNumaId = 134,
};

enum cudaMemcpyKind : int {
  cudaMemcpyHostToHost = 0,
  cudaMemcpyHostToDevice = 1,
  cudaMemcpyDeviceToHost = 2,
  cudaMemcpyDeviceToDevice = 3,
  cudaMemcpyDefault = 4,
};

enum cudaMemoryType : int {
  cudaMemoryTypeUnregistered = 0,
  cudaMemoryTypeHost = 1,
  cudaMemoryTypeDevice = 2,
  cudaMemoryTypeManaged = 3,
};

struct cudaPointerAttributes {
  cudaMemoryType type;
  int device;
  void* devicePointer;
  void* hostPointer;
};

enum cudaMemPoolAttr : int {
  cudaMemPoolAttrReleaseThreshold = 4,
  cudaMemPoolAttrReservedMemCurrent = 5,
  cudaMemPoolAttrReservedMemHigh = 6,
  cudaMemPoolAttrUsedMemCurrent = 7,
  cudaMemPoolAttrUsedMemHigh = 8,
};

enum cudaMemLocationType : int { cudaMemLocationTypeInvalid = 0, cudaMemLocationTypeDevice = 1 };
enum cudaMemAllocationType : int {
  cudaMemAllocationTypeInvalid = 0,
  cudaMemAllocationTypePinned = 1,
};
enum cudaMemAllocationHandleType : int { cudaMemHandleTypeNone = 0 };
enum cudaMemAccessFlags : int {
  cudaMemAccessFlagsProtNone = 0,
  cudaMemAccessFlagsProtReadWrite = 3,
};

struct cudaMemLocation {
  cudaMemLocationType type;
  int id;
};

struct cudaMemAccessDesc {
  cudaMemLocation location;
  cudaMemAccessFlags flags;
};

struct cudaMemPoolProps {
  cudaMemAllocationType allocType;
  cudaMemAllocationHandleType handleTypes;
  cudaMemLocation location;
};
