// The task "classify": an image's best five classes, from a score or logit for each.
#include <algorithm>
#include <cmath>
#include <iterator>

#include "core/convert.h"
#include "core/error.h"
#include "graph/builder.h"
#include "graph/onnx_io.h"
#include "graph/passes/passes.h"
#include "tasks/head.h"

namespace foveal {
namespace {

using vision::Activation;

constexpr std::int64_t kBestClasses = 5;
/// A softmax that was rounded to fp16 or quantized may pass 1 by this much.
constexpr float kRounding = 0.01F;

struct ClassifyHead final : Head {
  void append_to(ImageGraph& image) const override {
    GraphBuilder make(image.graph, "foveal");
    ValueId scores =
        make.add("Cast", {image.graph.outputs[output]}, {{"to", onnx_type(DType::f32)}});
    scores = make.add("Reshape", {scores, make.ints({-1, classes})});
    if (activation != Activation::none) {
      scores = make.add(activation == Activation::softmax ? "Softmax" : "Sigmoid", {scores});
    }
    if (activation != Activation::softmax) {
      // TopK may pass over a NaN. A softmax spreads it along the row, and this adds 0 otherwise.
      const ValueId spread = make.add("Softmax", {scores});
      scores = make.add("Add", {scores, make.add("Sub", {spread, spread})});
    }
    if (!wanted_classes.empty()) {
      scores = make.add("Gather", {scores, make.ints(wanted_classes)}, {{"axis", std::int64_t{1}}});
    }
    Node best{.op = "TopK", .opset = make.opset(), .inputs = {scores}, .outputs = {0, 0}};
    const std::int64_t count = std::min<std::int64_t>(
        wanted_classes.empty() ? classes : std::ssize(wanted_classes), kBestClasses);
    if (make.opset() >= 10) {
      best.inputs.push_back(make.ints({count}));
    } else {
      best.attributes["k"] = count;
    }
    image.graph.outputs = make.add_copy(best);
    remove_dead_nodes(image.graph);
  }

  std::vector<Tensor> read(std::span<const Tensor> outputs) const override {
    const Shape rows{outputs[0].shape()[1]};
    const Tensor scores = convert(outputs[0], DType::f32).reshaped(rows);
    for (const float score : scores.values<const float>()) {
      if (std::isnan(score)) fail<NumericError>("the model's scores hold a NaN");
      if (score < 0 || score > 1 + kRounding) {
        fail("the model gave the score {}, which is no probability; set output.activation", score);
      }
    }
    const Tensor ids = convert(outputs[1], DType::i32).reshaped(rows);
    if (!wanted_classes.empty()) {
      for (int& id : ids.values<int>()) id = static_cast<int>(wanted_classes[id]);
    }
    return {ids, scores};
  }

  std::size_t output = 0;
  Activation activation = Activation::none;
};

void read_classify_keys(Settings& settings, Recipe& recipe) {
  Settings output = recipe.read_shared_keys(settings, recipe.output);
  set_if(recipe.activation, output.choice<Activation>("activation", kActivations));
  output.refuse_unknown();
}

std::string write_classify_keys(const Recipe& recipe) {
  TomlWriter toml;
  toml.put_text("task", recipe.task);
  toml.put_text("name", recipe.name);
  recipe.write_shared_keys(toml);
  toml.put_text("name", recipe.output);
  if (recipe.activation) toml.put_choice("activation", kActivations, *recipe.activation);
  return toml.text;
}

std::unique_ptr<Head> bind_classifier(const Model& model, Recipe& recipe) {
  auto head = std::make_unique<ClassifyHead>();
  head->schema = {"classes",
                  {{"classes", "class", Column::Kind::class_id},
                   {"scores", "score", Column::Kind::probability}}};
  head->output = choose_output(model.graph(), recipe.output);

  // [B,C], or the same with more axes of size 1, as a last convolution leaves them.
  const ModelOutputs outputs(model, recipe.input);
  Shape shape = outputs.shape(static_cast<int>(head->output));
  const bool has_batch = shape.size() > 1;
  if (has_batch) shape.erase(shape.begin());
  std::erase(shape, 1);
  const std::int64_t classes = shape.empty() ? 1 : shape[0];
  const bool is_real = is_float(outputs.values[head->output].dtype.value_or(DType::f32));
  if (!has_batch || shape.size() > 1 || classes < 1 || !is_real) {
    fail("recipe {} does not fit the outputs {}: expected floats, a score for each class",
         recipe.name, outputs.text());
  }
  head->classes = static_cast<int>(classes);

  // A softmax of one logit would always be 1.
  const Activation for_logits = classes == 1 ? Activation::sigmoid : Activation::softmax;
  head->activation = recipe.activation.value_or(
      ends_in_probabilities(model.graph(), head->output) ? Activation::none : for_logits);
  return head;
}

const RegisterHead kClassify({.task = "classify",
                              .usual_recipe = "imagenet",
                              .read_keys = read_classify_keys,
                              .write_keys = write_classify_keys,
                              .bind = bind_classifier});

}  // namespace
}  // namespace foveal
