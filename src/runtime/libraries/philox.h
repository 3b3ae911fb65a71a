// The generator's kernels, one source for both platforms. Their arguments have been checked.
#pragma once

#include "skerry/runtime/random.h"

namespace skerry::detail {

template <class T>
RandomState queue_uniform(const Stream& stream, BufferView<T> out, RandomState state);

template <class T>
RandomState queue_normal(const Stream& stream, BufferView<T> out, RandomState state, T mean,
                         T stddev);

}  // namespace skerry::detail
