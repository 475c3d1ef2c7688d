#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/image_input.h"
#include "tasks/reading/reading.h"
#include "tasks/reading/tracer.h"

namespace foveal::reading {

/// What a model's metadata and config.json say, and the size to examine it at.
struct Statements {
  Statements(const Model& model, const Request& request);

  /// Ultralytics' task, or "".
  std::string task;
  /// How many classes are named, or 0.
  std::int64_t classes = 0;
  const char* classes_source = kMetadata;
  bool is_end_to_end = false;
  /// A classifier's classes do not exclude each other.
  bool is_multi_label = false;
  /// transformers' model_type. The metadata of RF-DETR and of Ultralytics' RT-DETR give one too.
  std::string model_type;
  vision::Size canvas{};
  /// What the files say of the preprocessing, as JSON. The probe picture is fed by it.
  std::string feeding;

  /// For a cache's key.
  std::string text() const;
};

/// All that a model shows of its outputs' meaning.
class Evidence {
 public:
  Evidence(const Model& model, const Request& request, const Statements& statements);

  const Model& model() const { return model_; }
  const Request& request() const { return request_; }
  const Statements& statements() const { return statements_; }
  const ImageInput& input() const { return input_; }
  vision::Size canvas() const { return canvas_; }
  /// Specialized for the canvas, with quantized layers as float ones.
  const Graph& graph() const { return graph_; }
  Tracer& tracer() { return *tracer_; }

  int outputs() const { return static_cast<int>(shapes_.size()); }
  /// -1 for a size that the data sets. Empty if even the rank is unknown.
  const Shape& shape(int output) const { return shapes_.at(output); }
  bool is_real(int output) const;
  const std::string& name(int output) const;
  /// Whether its name holds any of these words, in any case.
  bool is_called(int output, std::initializer_list<std::string_view> words) const;
  /// The output that the user named, or all.
  std::vector<int> candidates() const;
  /// `"boxes" [1,100,4], "scores" [1,100]`, for messages.
  std::string text() const;
  bool has_operator(std::string_view op) const;

  /// An output for the probe picture, as floats. The first call runs the model, fed as `recipe`
  /// says. Null if it may not be run, or fails.
  const Tensor* probe(int output, std::string_view recipe);
  bool has_probed() const { return probed_.has_value(); }
  const std::string& probe_error() const { return probe_error_; }

 private:
  const Model& model_;
  const Request& request_;
  const Statements& statements_;
  ImageInput input_;
  vision::Size canvas_;
  Graph graph_;
  std::vector<Shape> shapes_;
  std::optional<Tracer> tracer_;
  std::optional<std::vector<Tensor>> probed_;
  std::string probe_error_;
};

}  // namespace foveal::reading
