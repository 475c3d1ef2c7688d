#include "foveal/device.h"

#include "core/error.h"
#include "foveal/unstable/syntax.h"

namespace foveal {

Device Device::parse(std::string_view text) {
  if (text == "auto") return {};
  if (text == "cpu") return cpu();
  if (text == "cuda") return cuda();
  if (constexpr std::string_view kPrefix = "cuda:"; text.starts_with(kPrefix)) {
    const int index = to_number<int>(text.substr(kPrefix.size())).value_or(-1);
    if (index >= 0) return cuda(index);
  }
  fail("unknown device \"{}\": use auto, cpu, cuda or cuda:N", text);
}

std::string Device::str() const {
  if (kind == Kind::cuda) return fmt::format("cuda:{}", index);
  return kind == Kind::cpu ? "cpu" : "auto";
}

}  // namespace foveal
