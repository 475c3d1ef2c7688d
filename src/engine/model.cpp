#include "engine/model.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "backends/cpu/cpu_backend.h"
#include "backends/cuda/cuda_backend.h"
#include "core/error.h"
#include "core/file.h"
#include "core/log.h"
#include "engine/notices.h"
#include "engine/rows.h"
#include "formats/engine_file.h"
#include "formats/model_configs.h"
#include "foveal/unstable/option_table.h"
#include "graph/digest.h"
#include "graph/lineage.h"
#include "graph/onnx_io.h"
#include "graph/passes/passes.h"

namespace foveal {
namespace {

/// What the caller left unset comes from the engine file, and otherwise takes its default.
Options over(Options options, Options saved) {
  // These three belong together.
  if (!options.shapes.empty() || !options.profiles.empty()) {
    saved.max_batch.reset();
    saved.shapes.clear();
    saved.profiles.clear();
  }
  for (const OptionInfo& option : option_table()) {
    if (!option.has(OptionInfo::kStored) || option.is_set(options)) continue;
    std::visit([&](auto member) { options.*member = saved.*member; }, option.member);
  }
  if (!options.precision) options.precision = Precision::fp16;
  if (!options.effort) options.effort = Effort::normal;
  if (options.cache_dir.empty()) options.cache_dir = default_cache_dir();
  return options;
}

std::shared_ptr<Backend> choose_backend(Options options) {
  if (options.device.kind == Device::Kind::automatic) {
    try {
      options.device = Device::cuda();
      std::shared_ptr<Backend> backend = cuda::make_backend(options);
      log_once(LogLevel::info,
               fmt::format("running on {}, {}", backend->device().str(), backend->device_name()));
      return backend;
    } catch (const DeviceError& error) {
      std::error_code ignored;
      const bool has_gpu = std::filesystem::exists("/dev/nvidiactl", ignored);
      log_once(has_gpu ? LogLevel::warning : LogLevel::info,
               fmt::format("running on the CPU: {}", error.what()));
      options.device = Device::cpu();
    }
  }
  return options.device.is_cuda() ? cuda::make_backend(options) : cpu::make_backend(options);
}

}  // namespace

Model::Model(const std::string& name, const Options& options)
    : shared_(std::make_shared<ModelProgram::Shared>()),
      path_(locate_model(name)),
      file_(read_model_file(path_)),
      graph_(with_context(name, [&] { return import_onnx(file_.onnx, file_.path); })) {
  open(name, options);
}

Model::Model(const std::string& name, ModelFile file, const Options& options)
    : shared_(std::make_shared<ModelProgram::Shared>()),
      file_(std::move(file)),
      graph_(with_context(name, [&] { return import_onnx(file_.onnx, file_.path); })) {
  if (file_.configs.empty()) configs_ = std::make_shared<Json>(Json::object());
  open(name, options);
}

Model::Model(const std::string& name, Graph graph, const Options& options)
    : shared_(std::make_shared<ModelProgram::Shared>()),
      graph_(std::move(graph)),
      configs_(std::make_shared<Json>(Json::object())) {
  open(name, options);
}

void Model::open(const std::string& name, const Options& options) {
  Options& settled = shared_->options = over(options, file_.options);
  shared_->name = name;
  static_cast<void>(Optimizations(settled.disable));
  with_context(name, [&] {
    signature_ = std::make_unique<Signature>(graph_, settled);
    for (const std::string& layer : settled.keep_fp32) {
      if (!has_layer(graph_, layer) && std::ranges::count(graph_.values, layer, &Value::name) == 0)
        fail("there is no layer \"{}\" to keep in fp32", layer);
    }
  });

  shared_->backend = choose_backend(settled);
  settled.device = backend().device();
  shared_->idle_options = idle_options(options, settled, *signature_);
  const std::string fingerprint = backend().fingerprint();
  auto own = file_.tunings.extract(fingerprint);
  if (own.empty() && !fingerprint.empty() && !file_.written_by.empty()) {
    log(LogLevel::info, "{} holds no tuning for {}", name, fingerprint);
  }
  shared_->cache = std::make_shared<TuningCache>(settled.cache_dir, fingerprint,
                                                 own.empty() ? Tuning() : std::move(own.mapped()));
  precision_ = with_context(name, [&] {
    return std::make_unique<MeasuredPrecision>(name, settled, shared_->cache, file_.measured,
                                               [this] { return digest_of(graph_); });
  });
}

const Graph& Model::runnable() const {
  if (!backend().wants_simplified_graph()) return graph_;
  const std::scoped_lock lock(mutex_);
  if (!simplified_) {
    Graph graph = graph_;
    simplify(graph, cpu::evaluate, Optimizations(options().disable));
    simplified_ = std::move(graph);
  }
  return *simplified_;
}

Network Model::network(std::span<const Shape> row_shapes) const {
  const Graph& graph = runnable();
  const std::int64_t fixed = signature_->fixed_batch();
  if (row_shapes.empty()) return {graph, std::max<std::int64_t>(fixed, 1)};
  const auto is_row = [&](const Shape& shape) {
    return !shape.empty() && (shape[0] == 1 || (shape[0] == fixed && shape.size() > 3));
  };
  if (!std::ranges::all_of(row_shapes, is_row) || (fixed <= 1 && options().max_batch == 1)) {
    return {graph, 1};
  }
  // Whoever asked for a larger batch should hear if it has no effect.
  const LogLevel level = options().max_batch > 1 ? LogLevel::info : LogLevel::debug;
  if (fixed == 1) {
    // Rebatching turns quantized weights into floats, and the CPU would no longer multiply
    // integers.
    const bool keeps_integers = !backend().wants_simplified_graph() && is_quantized(graph);
    if (!keeps_integers && Optimizations(options().disable).has(Optimization::rebatch)) {
      const Evaluator evaluate = backend().wants_simplified_graph()
                                     ? sparing_quantized_weights(graph, cpu::evaluate)
                                     : cpu::evaluate;
      if (auto batched = rebatch(graph, row_shapes, evaluate)) return {std::move(*batched), 0};
    }
    log(level, "{} takes one row at a time", name());
    return {graph, 1};
  }
  const RowAnalysis rows =
      analyze_rows(graph, row_shapes, std::vector(row_shapes.size(), true), fixed);
  const std::string& obstacle = rows.obstacle;
  if (obstacle.empty()) return {graph, fixed, rows.least_rows};
  if (fixed == 0) {
    log(level, "{} takes one row at a time: {}", name(), obstacle);
    return {graph, 1};
  }
  log(LogLevel::warning, "{}: a result may depend on the other images of its batch of {}: {}",
      name(), fixed, obstacle);
  return {graph, fixed};
}

std::shared_ptr<ModelProgram> Model::compile(Graph graph) const {
  auto program = std::make_shared<ModelProgram>(shared_, std::move(graph));
  precision_->attach(program);
  return program;
}

std::string Model::recipe() const {
  const std::scoped_lock lock(mutex_);
  return file_.recipe;
}

std::vector<std::string> Model::labels() const {
  const std::scoped_lock lock(mutex_);
  return file_.labels;
}

const Json& Model::configs() const {
  const std::scoped_lock lock(mutex_);
  if (!configs_) {
    configs_ = std::make_shared<Json>(file_.configs.empty() ? find_model_configs(name(), path_)
                                                            : parse_json_object(file_.configs));
  }
  return *configs_;
}

void Model::attach(std::string recipe, std::vector<std::string> labels) {
  const std::scoped_lock lock(mutex_);
  file_.recipe = std::move(recipe);
  file_.labels = std::move(labels);
}

ModelFile Model::contents() const {
  std::string measured = precision_->record().text();
  const std::scoped_lock lock(mutex_);
  ModelFile file = file_;
  file.options = options();
  file.measured = std::move(measured);
  if (Tuning own = shared_->cache->entries(); !own.empty()) {
    file.tunings[backend().fingerprint()] = std::move(own);
  }
  return file;
}

void Model::save(const std::filesystem::path& path) const {
  if (is_same_file(path, file_.path)) {
    fail("{}: the engine file would replace the ONNX model that it is built from", path.string());
  }
  check_engine_replaceable(path);
  write_engine_file(path, self_contained());
}

std::string Model::to_bytes() const {
  std::string bytes;
  write_engine_file(self_contained(), [&](std::string_view part) { bytes += part; });
  return bytes;
}

ModelFile Model::self_contained() const {
  ModelFile file = contents();
  with_context(name(), [&] { file.onnx = inline_external_data(std::move(file.onnx), file.path); });
  if (file.configs.empty()) file.configs = configs_to_store(configs());
  return file;
}

}  // namespace foveal
