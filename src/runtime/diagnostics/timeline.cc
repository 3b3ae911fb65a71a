// A trace listener that writes the Trace Event format's JSON array.
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <mutex>
#include <nlohmann/json.hpp>
#include <system_error>
#include <unordered_set>

#include "base/check.h"
#include "skerry/runtime/diagnostics.h"

namespace skerry {
namespace {

class TimelineWriter final : public TraceListener {
 public:
  explicit TimelineWriter(const std::string& path)
      : path_(path), file_(std::fopen(path.c_str(), "we")) {
    if (file_ == nullptr) {
      fail("make_timeline_writer", "cannot create '{}': {}", path,
           std::generic_category().message(errno));
    }
    // Unbuffered, so that a crash loses nothing and a forked child has nothing to flush twice.
    std::setvbuf(file_, nullptr, _IONBF, 0);
    write("[\n", metadata("process_name", 0, "skerry"));
  }

  TimelineWriter(const TimelineWriter&) = delete;
  TimelineWriter& operator=(const TimelineWriter&) = delete;

  ~TimelineWriter() override {
    if (getpid() == process_) std::fputs("\n]\n", file_);
    if (std::ferror(file_) != 0) warn("could not write all of '{}'", path_);
    std::fclose(file_);
  }

  void on_complete(const TraceEvent& event, Time begin, Time end) override {
    if (getpid() != process_) return;  // The file is the parent's.
    using Microseconds = std::chrono::duration<double, std::micro>;
    const std::lock_guard lock(mutex_);
    if (named_lanes_.insert(event.lane).second) {
      write(",\n", metadata("thread_name", event.lane, event.lane_name));
    }
    write(",\n", {{"ph", "X"},
                  {"name", event.name},
                  {"pid", process_},
                  {"tid", event.lane},
                  {"ts", Microseconds(begin - origin_).count()},
                  {"dur", Microseconds(end - begin).count()},
                  {"args",
                   {{"id", event.id},
                    {"device", event.device},
                    {"stream", event.stream},
                    {"bytes", event.bytes}}}});
  }

 private:
  nlohmann::json metadata(const char* kind, uint64_t lane, const std::string& name) const {
    return {
        {"ph", "M"}, {"name", kind}, {"pid", process_}, {"tid", lane}, {"args", {{"name", name}}}};
  }

  void write(const char* before, const nlohmann::json& entry) {
    // A name that is not UTF-8 gets replacement characters; it must not throw in a listener.
    const auto text = before + entry.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    std::fputs(text.c_str(), file_);
  }

  const std::string path_;
  std::FILE* const file_;
  const pid_t process_ = getpid();
  const Time origin_ = std::chrono::steady_clock::now();
  std::mutex mutex_;
  std::unordered_set<uint64_t> named_lanes_;
};

}  // namespace

std::shared_ptr<TraceListener> make_timeline_writer(const std::string& path) {
  return std::make_shared<TimelineWriter>(path);
}

}  // namespace skerry
