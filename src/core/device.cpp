#include "foveal/device.h"

#include <charconv>

#include "core/error.h"

namespace foveal {

Device Device::parse(std::string_view text) {
  if (text == "auto") return {};
  if (text == "cpu") return cpu();
  if (text == "cuda") return cuda();
  if (constexpr std::string_view kPrefix = "cuda:"; text.starts_with(kPrefix)) {
    const char* end = text.data() + text.size();
    int index = 0;
    const auto parsed = std::from_chars(text.data() + kPrefix.size(), end, index);
    if (parsed.ec == std::errc{} && parsed.ptr == end && index >= 0) return cuda(index);
  }
  fail("unknown device \"{}\": use auto, cpu, cuda or cuda:N", text);
}

std::string Device::str() const {
  if (kind == Kind::cuda) return fmt::format("cuda:{}", index);
  return kind == Kind::cpu ? "cpu" : "auto";
}

}  // namespace foveal
