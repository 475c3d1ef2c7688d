#include "graph/native_op.h"

#include <map>

namespace foveal {
namespace {

std::map<std::string_view, NativeOp>& registry() {
  static std::map<std::string_view, NativeOp> ops;
  return ops;
}

}  // namespace

RegisterNativeOp::RegisterNativeOp(const NativeOp& op) noexcept { registry().emplace(op.name, op); }

const NativeOp* find_native_op(const Node& node) {
  if (node.domain != kNativeDomain) return nullptr;
  const auto found = registry().find(node.op);
  return found == registry().end() ? nullptr : &found->second;
}

}  // namespace foveal
