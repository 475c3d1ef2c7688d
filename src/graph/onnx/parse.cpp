#include <fcntl.h>
#include <onnx/inliner/inliner.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <map>
#include <optional>

#include "core/error.h"
#include "core/file.h"
#include "core/limits.h"
#include "core/scope_exit.h"
#include "graph/onnx/proto.h"
#include "graph/onnx_io.h"

namespace foveal {
namespace {

namespace fs = std::filesystem;
using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

/// Functions that call each other can make a small file expand without end.
constexpr std::size_t kInlinedNodes = 1'000'000;
constexpr int kFunctionNesting = 64;

std::size_t parse_size(const std::string& key, const std::string& text) {
  std::size_t size = 0;
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, size);
  if (error != std::errc() || end != last) fail("its {} \"{}\" is not a size", key, text);
  return size;
}

class ExternalData {
 public:
  ExternalData(fs::path folder, std::size_t model_bytes)
      : folder_(std::move(folder)), total_(model_bytes) {}

  /// Returns whether there was any.
  bool load(onnx::ModelProto& model) {
    load(*model.mutable_graph());
    for (onnx::FunctionProto& function : *model.mutable_functions()) load(*function.mutable_node());
    return found_;
  }

 private:
  void load(onnx::GraphProto& graph) {
    for (onnx::TensorProto& tensor : *graph.mutable_initializer()) load(tensor);
    load(*graph.mutable_node());
  }

  void load(Nodes& nodes) {
    for (onnx::NodeProto& node : nodes) {
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_t()) load(*attribute.mutable_t());
        if (attribute.has_g()) load(*attribute.mutable_g());
      }
    }
  }

  void load(onnx::TensorProto& tensor) {
    if (tensor.data_location() != onnx::TensorProto::EXTERNAL) return;
    found_ = true;
    with_context(fmt::format("external data of tensor \"{}\"", tensor.name()), [&] {
      std::string location;
      std::size_t offset = 0;
      std::optional<std::size_t> length;
      for (const auto& entry : tensor.external_data()) {
        if (entry.key() == "location") location = entry.value();
        if (entry.key() == "offset") offset = parse_size(entry.key(), entry.value());
        if (entry.key() == "length") length = parse_size(entry.key(), entry.value());
      }
      tensor.set_raw_data(read(resolve(location), offset, length));
    });
    tensor.clear_external_data();
    tensor.clear_data_location();
  }

  fs::path resolve(const std::string& location) const {
    if (folder_.empty()) fail("\"{}\" cannot be read, as the model has no folder", location);
    const fs::path relative(location);
    if (location.empty() || location.find('\0') != std::string::npos || relative.is_absolute() ||
        std::find(relative.begin(), relative.end(), "..") != relative.end()) {
      fail("\"{}\" is not inside the model's folder", location);
    }
    fs::path path = folder_;
    for (const fs::path& part : relative) {
      path /= part;
      std::error_code ignored;
      if (fs::is_symlink(path, ignored)) fail_link(path);
    }
    return path;
  }

  [[noreturn]] static void fail_link(const fs::path& path) {
    fail("{} is a link, which could lead outside the model's folder; put a copy there",
         path.string());
  }

  std::string read(const fs::path& path, std::size_t offset, std::optional<std::size_t> length) {
    const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file < 0) fail_io(path, "open");
    const ScopeExit close_file([file] { close(file); });
    struct stat status{};
    if (fstat(file, &status) != 0) fail_io(path, "read");
    if (!S_ISREG(status.st_mode)) fail("{} is not a file", path.string());
    if (status.st_nlink > 1) fail_link(path);

    const auto file_size = static_cast<std::size_t>(status.st_size);
    const std::size_t size = length.value_or(file_size - std::min(offset, file_size));
    if (offset > file_size || size > file_size - offset) {
      fail("{} has {} bytes, too few for {} at offset {}", path.string(), file_size, size, offset);
    }
    total_ += size;
    if (total_ > limits::kModelBytes) fail("the model is past the limit of 2 GiB");

    std::string bytes(size, '\0');
    for (std::size_t done = 0; done < size;) {
      const ssize_t count =
          pread(file, bytes.data() + done, size - done, static_cast<off_t>(offset + done));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail_io(path, "read");
      if (count == 0) fail<IoError>("{} was cut short while it was read", path.string());
      done += count;
    }
    return bytes;
  }

  fs::path folder_;
  std::size_t total_;
  bool found_ = false;
};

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

onnx::ModelProto parse_model(std::string_view bytes, const fs::path& folder) {
  onnx::ModelProto model = parse(bytes);
  ExternalData(folder, bytes.size()).load(model);
  if (model.functions_size() > 0) inline_functions(model);
  return model;
}

std::string inline_external_data(std::string bytes, const fs::path& folder) {
  // Every external tensor has this key, and searching is quicker than parsing.
  if (bytes.find("location") == std::string::npos) return bytes;
  onnx::ModelProto model = parse(bytes);
  if (!ExternalData(folder, bytes.size()).load(model)) return bytes;
  if (!model.SerializeToString(&bytes)) fail("the model is past the limit of 2 GiB");
  return bytes;
}

}  // namespace foveal
