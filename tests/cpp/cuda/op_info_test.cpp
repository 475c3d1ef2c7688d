#include "graph/ops/op_info.h"

#include <gtest/gtest.h>

#include "backends/cuda/lowering.h"

namespace foveal::cuda {
namespace {

TEST(OpInfo, EveryLoweredOperatorHasABatchRuleOrSaysNone) {
  ASSERT_FALSE(all_operators().empty());
  for (const Operator* lowered : all_operators()) {
    Node node{.op = std::string(lowered->name)};
    if (const std::size_t dot = node.op.find('.'); dot != std::string::npos) {
      node.domain = node.op.substr(0, dot);
      node.op.erase(0, dot + 1);
    }
    const OpInfo& info = op_info(node);
    EXPECT_TRUE(info.batch != nullptr || info.kind == OpKind::reshape)
        << "give " << lowered->name << " a batch rule, or batch::none, in graph/ops/op_info.cpp";
  }
}

}  // namespace
}  // namespace foveal::cuda
