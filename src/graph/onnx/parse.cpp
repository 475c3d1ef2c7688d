#include <onnx/inliner/inliner.h>

#include <array>
#include <map>
#include <optional>

#include "core/error.h"
#include "core/limits.h"
#include "formats/external_data.h"
#include "graph/onnx/proto.h"
#include "graph/onnx_io.h"

namespace foveal {
namespace {

namespace fs = std::filesystem;
using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

/// Functions that call each other can make a small file expand without end.
constexpr std::size_t kInlinedNodes = 1'000'000;
constexpr int kFunctionNesting = 64;

/// Counts the nodes that inlining would leave, without doing it.
class InlinedSize {
 public:
  explicit InlinedSize(const onnx::ModelProto& model) {
    for (const auto& function : model.functions()) {
      functions_[{function.domain(), function.name(), function.overload()}].body = &function.node();
    }
  }

  std::size_t count(const Nodes& nodes, int depth) {
    if (depth > kFunctionNesting) {
      fail("the model's functions call themselves, or nest past the limit of {}", kFunctionNesting);
    }
    std::size_t total = 0;
    for (const onnx::NodeProto& node : nodes) {
      ++total;
      for (const auto& attribute : node.attribute()) {
        if (attribute.has_g()) total += count(attribute.g().node(), depth + 1);
      }
      const auto called = functions_.find({node.domain(), node.op_type(), node.overload()});
      if (called != functions_.end()) {
        Function& function = called->second;
        if (!function.size) function.size = count(*function.body, depth + 1);
        total += *function.size;
      }
      if (total > kInlinedNodes) {
        fail("the model's functions expand past the limit of {} nodes", kInlinedNodes);
      }
    }
    return total;
  }

 private:
  struct Function {
    const Nodes* body = nullptr;
    std::optional<std::size_t> size;
  };
  std::map<std::array<std::string, 3>, Function> functions_;
};

void inline_functions(onnx::ModelProto& model) {
  InlinedSize(model).count(model.graph().node(), 0);
  try {
    onnx::inliner::InlineLocalFunctions(model);
    // Those that remain have another opset than the model. Converting them is slow.
    if (model.functions_size() > 0) onnx::inliner::InlineLocalFunctions(model, true);
  } catch (const std::runtime_error& error) {
    fail("cannot inline the model's functions: {}", tidy_message(error.what()));
  }
}

onnx::ModelProto parse(std::string_view bytes) {
  if (bytes.empty()) fail("the file is empty");
  if (bytes.size() > limits::kModelBytes) fail("the model is past the limit of 2 GiB");
  onnx::ModelProto model;
  if (!model.ParseFromString(bytes) || !model.has_graph()) {
    fail("not an ONNX model, or one that is damaged or cut short");
  }
  return model;
}

}  // namespace

onnx::ModelProto parse_model(std::string_view bytes, const fs::path& path) {
  onnx::ModelProto model = parse(bytes);
  load_external_data(model, path);
  if (model.functions_size() > 0) inline_functions(model);
  return model;
}

std::string inline_external_data(std::string bytes, const fs::path& path) {
  onnx::ModelProto model = parse(bytes);
  if (!load_external_data(model, path)) return bytes;
  return serialize(model);
}

std::string serialize(const onnx::ModelProto& model) {
  if (model.ByteSizeLong() > limits::kModelBytes) {
    fail("with its weights inside it, the model is past the limit of 2 GiB for one file");
  }
  return model.SerializeAsString();
}

bool was_exported_by_foveal(std::string_view bytes) {
  onnx::ModelProto model;
  return model.ParseFromString(bytes) && model.producer_name() == kProducer;
}

}  // namespace foveal
