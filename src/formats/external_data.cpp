#include "formats/external_data.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <optional>
#include <vector>

#include "core/descriptor.h"
#include "core/error.h"
#include "core/limits.h"
#include "foveal/unstable/syntax.h"

namespace foveal {
namespace {

namespace fs = std::filesystem;

class ExternalTensors {
 public:
  explicit ExternalTensors(onnx::ModelProto& model) {
    add(*model.mutable_graph());
    for (onnx::FunctionProto& function : *model.mutable_functions()) add(*function.mutable_node());
  }

  const std::vector<onnx::TensorProto*>& all() const { return all_; }

 private:
  void add(onnx::GraphProto& graph) {
    for (onnx::TensorProto& tensor : *graph.mutable_initializer()) add(tensor);
    add(*graph.mutable_node());
  }

  void add(google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes) {
    for (onnx::NodeProto& node : nodes) {
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_t()) add(*attribute.mutable_t());
        if (attribute.has_g()) add(*attribute.mutable_g());
      }
    }
  }

  void add(onnx::TensorProto& tensor) {
    if (tensor.data_location() == onnx::TensorProto::EXTERNAL) all_.push_back(&tensor);
  }

  std::vector<onnx::TensorProto*> all_;
};

std::optional<std::string> entry_of(const onnx::TensorProto& tensor, std::string_view key) {
  std::optional<std::string> value;
  for (const auto& entry : tensor.external_data()) {
    if (entry.key() == key) value = entry.value();
  }
  return value;
}

std::optional<std::size_t> size_entry(const onnx::TensorProto& tensor, std::string_view key) {
  const std::optional<std::string> text = entry_of(tensor, key);
  if (!text) return std::nullopt;
  const std::optional<std::size_t> size = to_number<std::size_t>(*text);
  if (!size) fail("its {} \"{}\" is not a size", key, *text);
  return size;
}

/// With every link followed. Empty if there is no such file.
fs::path real_path(const fs::path& path) {
  std::error_code ignored;
  return fs::canonical(path, ignored);
}

bool lies_in(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// The Hugging Face cache keeps REPOSITORY/snapshots/COMMIT/NAME as a link into REPOSITORY/blobs,
/// whose entries may be links into a store of blobs that all repositories share.
bool is_blob_of_repository(const fs::path& link, const fs::path& folder) {
  std::error_code ignored;
  const fs::path entry = link.parent_path() / fs::read_symlink(link, ignored);
  const fs::path blobs = real_path(entry.parent_path());
  const fs::path repository = blobs.parent_path();
  if (blobs.filename() != "blobs" || !lies_in(folder, repository / "snapshots")) return false;
  const fs::path store = repository.parent_path() / "blobs";
  return lies_in(real_path(link), blobs) ||
         (lies_in(real_path(link), store) &&
          fs::exists(store / ".huggingface-shared-blobs", ignored));
}

fs::path locate(const std::string& location, const fs::path& model) {
  if (model.empty()) fail("\"{}\" cannot be read, as the model has no folder", location);
  const fs::path relative(location);
  if (location.empty() || location.find('\0') != std::string::npos || relative.is_absolute() ||
      std::find(relative.begin(), relative.end(), "..") != relative.end()) {
    fail("\"{}\" is not inside the model's folder", location);
  }
  const fs::path named = model.parent_path() / relative;
  std::error_code error;
  fs::path real = fs::canonical(named, error);
  if (error) fail<IoError>("{}: cannot open: {}", named.string(), error.message());
  // Where the model is itself a link, the folder that it leads to is the model's too.
  const fs::path folder = real_path(model.parent_path() / ".");
  if (!lies_in(real, folder) && !lies_in(real, real_path(model).parent_path()) &&
      !is_blob_of_repository(named, folder)) {
    fail("{} is a link that leads outside the model's folder; put a copy there", named.string());
  }
  return real;
}

class DataFiles {
 public:
  explicit DataFiles(fs::path model) : model_(std::move(model)) {}

  std::string read(const onnx::TensorProto& tensor) {
    const std::string location = entry_of(tensor, "location").value_or("");
    const std::size_t offset = size_entry(tensor, "offset").value_or(0);
    if (!located_.contains(location)) located_.emplace(location, locate(location, model_));
    const fs::path path = model_.parent_path() / location;
    const Descriptor file(
        ::open(located_[location].c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    if (!file) fail_io(path, "open");
    struct stat status{};
    if (::fstat(file.get(), &status) != 0) fail_io(path, "read");
    if (!S_ISREG(status.st_mode)) fail("{} is not a file", path.string());

    const auto file_size = static_cast<std::size_t>(status.st_size);
    const std::size_t size =
        size_entry(tensor, "length").value_or(file_size - std::min(offset, file_size));
    if (offset > file_size || size > file_size - offset) {
      fail("{} has {} bytes, too few for {} at offset {}", path.string(), file_size, size, offset);
    }
    if (size > limits::kTensorBytes)
      fail("it is past the limit of {} GiB", limits::kTensorBytes >> 30);
    if (seen_.emplace(status.st_dev, status.st_ino).second) allowance_ += file_size;
    if (size > allowance_)
      fail("the tensors that repeat other tensors' bytes are past the limit of 2 GiB");
    allowance_ -= size;

    std::string bytes(size, '\0');
    for (std::size_t done = 0; done < size;) {
      const ssize_t count =
          ::pread(file.get(), bytes.data() + done, size - done, static_cast<off_t>(offset + done));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail_io(path, "read");
      if (count == 0) fail<IoError>("{} was cut short while it was read", path.string());
      done += count;
    }
    return bytes;
  }

 private:
  fs::path model_;
  std::map<std::string, fs::path> located_;
  std::set<std::pair<dev_t, ino_t>> seen_;
  /// A small model could fill the memory by naming the same bytes again and again.
  std::size_t allowance_ = limits::kModelBytes;
};

}  // namespace

bool load_external_data(onnx::ModelProto& model, const fs::path& path) {
  const ExternalTensors tensors(model);
  DataFiles files(path);
  for (onnx::TensorProto* tensor : tensors.all()) {
    with_context(fmt::format("external data of tensor \"{}\"", tensor->name()),
                 [&] { tensor->set_raw_data(files.read(*tensor)); });
    tensor->clear_external_data();
    tensor->clear_data_location();
  }
  return !tensors.all().empty();
}

std::set<std::string> external_files(std::string_view bytes) {
  onnx::ModelProto model;
  if (!model.ParseFromString(bytes)) return {};
  const ExternalTensors tensors(model);
  std::set<std::string> locations;
  for (const onnx::TensorProto* tensor : tensors.all()) {
    locations.insert(entry_of(*tensor, "location").value_or(""));
  }
  return locations;
}

}  // namespace foveal
