#include "tasks/head.h"

namespace foveal {
namespace {

std::map<std::string_view, HeadType>& registered_heads() {
  static std::map<std::string_view, HeadType> types;
  return types;
}

}  // namespace

RegisterHead::RegisterHead(const HeadType& type) noexcept {
  registered_heads().emplace(type.task, type);
}

const std::map<std::string_view, HeadType>& head_types() { return registered_heads(); }

}  // namespace foveal
