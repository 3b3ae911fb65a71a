// One source for both platforms.
#include "ops/maps/pairing.h"

#include <utility>

#include "skerry/runtime/for_range.h"

namespace skerry::maps {
namespace {

struct FindSource {
  SKERRY_HOST_DEVICE void operator()(int64_t i, int32_t* sources) const {
    sources[i] = axis.source(i % axis.out, i / axis.out);
  }

  Axis axis;
};

}  // namespace

Buffer<int32_t> sources_of(const Context& context, const Axis& axis) {
  Buffer<int32_t> sources(context, axis.kernel * axis.out);
  for_range(context.stream(), {sources.size(), "find sources"}, FindSource{axis}, sources.view());
  return sources;
}

Pairing::Pairing(const Context& context, const Window& slid, std::shared_ptr<const Cells> source,
                 std::shared_ptr<const conv::Sites> onto, bool onto_map)
    : window(slid),
      from(std::move(source)),
      targets(std::move(onto)),
      onto_map_(onto_map),
      sources_{sources_of(context, slid[0]), sources_of(context, slid[1])} {}

PairingView Pairing::view() const {
  return {from->view(),
          {sources_[0].data(), sources_[1].data()},
          {static_cast<int32_t>(window[0].kernel), static_cast<int32_t>(window[1].kernel)},
          {static_cast<uint32_t>(window[0].out), static_cast<uint32_t>(window[1].out)},
          onto_map_ ? -1 : 0};
}

conv::Layer Pairing::layer(std::shared_ptr<const conv::Sites> onto) const {
  conv::Layer layer{};
  layer.geometry.kind = conv::Kind::kRegular;
  layer.geometry.volume = offsets();
  layer.in.sites = from->sites;
  layer.out.sites = std::move(onto);
  return layer;
}

const conv::Plan& Pairing::plan(const Context& context) const {
  return *plan_.get([&] {
    return visit_platform(context,
                          [&](auto on) { return list_pairs(on, context, *this, layer(targets)); });
  });
}

}  // namespace skerry::maps
