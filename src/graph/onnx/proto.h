#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "graph/graph.h"

// What import, export and inference share. It is slow to compile, so it stays in this folder.
namespace foveal {

constexpr std::string_view kEfficientNms = "EfficientNMS_TRT";
constexpr std::string_view kProducer = "foveal";

/// Throws Unsupported, naming `what` and the type, if tensors cannot hold it.
DType require_dtype(int onnx_type, std::string_view what);

/// Takes the proto's bytes rather than copy them.
Tensor take_tensor(onnx::TensorProto& proto);
void write_tensor(const Tensor& tensor, onnx::TensorProto& proto);

/// Leaves `proto` empty if the value's type is not known.
void write_type(const Value& value, onnx::TypeProto& proto);
/// Sets the value's type and shape, as far as `proto` gives them.
void read_type(const onnx::TypeProto& proto, Value& value);

/// A graph is left empty.
onnx::AttributeProto make_attribute(const std::string& name, const Attribute& attribute);

/// The model that was read from `path`, with its external data loaded and its functions inlined.
onnx::ModelProto parse_model(std::string_view bytes, const std::filesystem::path& path);
/// Throws InvalidInput if the model is too large for Protobuf.
std::string serialize(const onnx::ModelProto& model);

/// Brings every node into the one spelling that the rest of foveal knows, checks it against its
/// schema, and sets `opsets` to each domain's version.
void normalize_nodes(onnx::ModelProto& model, std::map<std::string, int>& opsets);

/// Like Node::label().
std::string label_of(const onnx::NodeProto& node);

/// A message of libonnx's as one line, without its "[ShapeInferenceError]".
std::string tidy_message(std::string_view message);

}  // namespace foveal
