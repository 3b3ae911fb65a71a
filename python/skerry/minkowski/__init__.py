"""A stand-in for MinkowskiEngine 0.5, on Skerry's ops.

Write `import skerry.minkowski as ME`, or call `install()` and keep the imports as they are, or run
`python -m skerry.minkowski script.py` and change nothing. The modules have MinkowskiEngine's names,
since models import from them.
"""

from skerry import devices as _devices
from skerry.minkowski import MinkowskiFunctional, MinkowskiOps, modules, utils
from skerry.minkowski.MinkowskiOps import _sum as sum
from skerry.minkowski._install import install
from skerry.minkowski._site_layers import MinkowskiBroadcast, MinkowskiBroadcastAddition, MinkowskiBroadcastConcatenation, MinkowskiBroadcastMultiplication, MinkowskiInterpolation, MinkowskiPruning, MinkowskiUnion
from skerry.minkowski.MinkowskiCommon import BroadcastMode, ConvolutionMode, CoordinateMapType, GPUMemoryAllocatorType, MinkowskiAlgorithm, MinkowskiModuleBase, PoolingMode, RegionType, convert_to_int_tensor
from skerry.minkowski.MinkowskiConvolution import MinkowskiChannelwiseConvolution, MinkowskiConvolution, MinkowskiConvolutionTranspose, MinkowskiGenerativeConvolutionTranspose
from skerry.minkowski.MinkowskiCoordinateManager import CoordinateManager, CoordinateMapKey, set_gpu_allocator, set_memory_manager_backend
from skerry.minkowski.MinkowskiKernelGenerator import KernelGenerator
from skerry.minkowski.MinkowskiNonlinearity import MinkowskiELU, MinkowskiHardshrink, MinkowskiHardsigmoid, MinkowskiHardtanh, MinkowskiHardswish, MinkowskiLeakyReLU, MinkowskiLogSigmoid, MinkowskiPReLU, MinkowskiReLU6, MinkowskiRReLU, MinkowskiSELU, MinkowskiCELU, MinkowskiGELU, MinkowskiSigmoid, MinkowskiSiLU, MinkowskiSoftplus, MinkowskiSoftshrink, MinkowskiSoftsign, MinkowskiTanh, MinkowskiTanhshrink, MinkowskiThreshold, MinkowskiSoftmin, MinkowskiSoftmax, MinkowskiLogSoftmax, MinkowskiDropout, MinkowskiAlphaDropout, MinkowskiReLU, MinkowskiSinusoidal
from skerry.minkowski.MinkowskiNormalization import MinkowskiBatchNorm, MinkowskiInstanceNorm, MinkowskiStableInstanceNorm, MinkowskiSyncBatchNorm
from skerry.minkowski.MinkowskiOps import MinkowskiLinear, MinkowskiNetwork, MinkowskiStackCat, MinkowskiStackMean, MinkowskiStackSum, MinkowskiStackVar, MinkowskiToDenseTensor, MinkowskiToFeature, MinkowskiToSparseTensor, cat, dense_coordinates, mean, to_sparse, to_sparse_all, var
from skerry.minkowski.MinkowskiPooling import MinkowskiAvgPooling, MinkowskiAvgUnpooling, MinkowskiGlobalAvgPooling, MinkowskiGlobalMaxPooling, MinkowskiGlobalPooling, MinkowskiGlobalSumPooling, MinkowskiMaxPooling, MinkowskiPoolingTranspose, MinkowskiSumPooling
from skerry.minkowski.MinkowskiSparseTensor import SparseTensor
from skerry.minkowski.MinkowskiTensor import SparseTensorOperationMode, SparseTensorQuantizationMode, clear_global_coordinate_manager, global_coordinate_manager, set_global_coordinate_manager, set_sparse_tensor_operation_mode, sparse_tensor_operation_mode
from skerry.minkowski.MinkowskiTensorField import TensorField

# Of the MinkowskiEngine that this stands in for.
__version__ = "0.5.4"


def is_cuda_available() -> bool:
    return any(device.platform.name == "cuda" for device in _devices())


__all__ = ['BroadcastMode', 'ConvolutionMode', 'CoordinateManager', 'CoordinateMapKey', 'CoordinateMapType', 'GPUMemoryAllocatorType', 'KernelGenerator', 'MinkowskiAlgorithm', 'MinkowskiAlphaDropout', 'MinkowskiAvgPooling', 'MinkowskiAvgUnpooling', 'MinkowskiBatchNorm', 'MinkowskiBroadcast', 'MinkowskiBroadcastAddition', 'MinkowskiBroadcastConcatenation', 'MinkowskiBroadcastMultiplication', 'MinkowskiCELU', 'MinkowskiChannelwiseConvolution', 'MinkowskiConvolution', 'MinkowskiConvolutionTranspose', 'MinkowskiDropout', 'MinkowskiELU', 'MinkowskiFunctional', 'MinkowskiGELU', 'MinkowskiGenerativeConvolutionTranspose', 'MinkowskiGlobalAvgPooling', 'MinkowskiGlobalMaxPooling', 'MinkowskiGlobalPooling', 'MinkowskiGlobalSumPooling', 'MinkowskiHardshrink', 'MinkowskiHardsigmoid', 'MinkowskiHardswish', 'MinkowskiHardtanh', 'MinkowskiInstanceNorm', 'MinkowskiInterpolation', 'MinkowskiLeakyReLU', 'MinkowskiLinear', 'MinkowskiLogSigmoid', 'MinkowskiLogSoftmax', 'MinkowskiMaxPooling', 'MinkowskiModuleBase', 'MinkowskiNetwork', 'MinkowskiOps', 'MinkowskiPReLU', 'MinkowskiPoolingTranspose', 'MinkowskiPruning', 'MinkowskiRReLU', 'MinkowskiReLU', 'MinkowskiReLU6', 'MinkowskiSELU', 'MinkowskiSiLU', 'MinkowskiSigmoid', 'MinkowskiSinusoidal', 'MinkowskiSoftmax', 'MinkowskiSoftmin', 'MinkowskiSoftplus', 'MinkowskiSoftshrink', 'MinkowskiSoftsign', 'MinkowskiStableInstanceNorm', 'MinkowskiStackCat', 'MinkowskiStackMean', 'MinkowskiStackSum', 'MinkowskiStackVar', 'MinkowskiSumPooling', 'MinkowskiSyncBatchNorm', 'MinkowskiTanh', 'MinkowskiTanhshrink', 'MinkowskiThreshold', 'MinkowskiToDenseTensor', 'MinkowskiToFeature', 'MinkowskiToSparseTensor', 'MinkowskiUnion', 'PoolingMode', 'RegionType', 'SparseTensor', 'SparseTensorOperationMode', 'SparseTensorQuantizationMode', 'TensorField', 'cat', 'clear_global_coordinate_manager', 'convert_to_int_tensor', 'dense_coordinates', 'global_coordinate_manager', 'install', 'is_cuda_available', 'mean', 'modules', 'set_global_coordinate_manager', 'set_gpu_allocator', 'set_memory_manager_backend', 'set_sparse_tensor_operation_mode', 'sparse_tensor_operation_mode', 'sum', 'to_sparse', 'to_sparse_all', 'utils', 'var']
