#include "tasks/image_network.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "vision/nodes.h"

namespace foveal {
namespace {

using vision::Size;

// Without a profile, a picture that asks for a longer side is scaled down to this.
constexpr int kLongestCanvas = 4096;
constexpr Size kTypicalPicture{640, 480};

bool may_pad(const Preprocessing& preprocessing) {
  return follows_picture(preprocessing.fit) ? preprocessing.multiple > 1
                                            : preprocessing.fit != Fit::stretch;
}

}  // namespace

ImageNetwork::ImageNetwork(std::shared_ptr<Model> model, Preprocessing preprocessing,
                           std::int64_t largest_batch,
                           const std::function<void(ImageGraph&)>& finish)
    : model_(std::move(model)), preprocessing_(preprocessing) {
  const ImageInput input = require_image_input(model_->graph());
  settle_canvas(input);
  if (input.channels == 1) {
    preprocessing_.colours = vision::Colours::grey;
  } else if (preprocessing_.colours == vision::Colours::grey) {
    fail("the recipe's colours are grey, but the model takes 3 channels");
  }
  if (takes_mask(model_->graph()) && may_pad(preprocessing_)) {
    fail<Unsupported>("the model takes a pixel mask, so its recipe must not pad the picture");
  }

  const std::vector<Shape> shapes = row_shapes(model_->graph(), input, canvas_);
  Network network = model_->network(canvas_varies_ ? std::span<const Shape>() : std::span(shapes));
  const std::int64_t fixed = vision::has_batch_axis(input.layout) ? network.fixed_batch : 1;
  const std::int64_t rows = fixed > 0 ? fixed : -1;

  ImageGraph wrapped{.graph = std::move(network.graph)};
  Graph& graph = wrapped.graph;
  wrapped.table = graph.add_value({.name = "foveal/images",
                                   .dtype = DType::i32,
                                   .shape = Shape{rows, vision::kImageRowWords},
                                   .dim_names = {fixed > 0 ? "" : "batch", ""}});
  wrapped.canvas =
      canvas_varies_
          ? graph.add_value({.name = "foveal/canvas",
                             .dtype = DType::u8,
                             .shape = Shape{rows, -1, -1, 0},
                             .dim_names = {fixed > 0 ? "" : "batch", "height", "width", ""}})
          : graph.add_constant("foveal/canvas", vision::canvas_tensor(1, canvas_));
  compute_inputs(graph, input, preprocessing_.op(input.layout, input.dtype), wrapped.table,
                 wrapped.canvas);
  graph.inputs = {wrapped.table};
  if (canvas_varies_) graph.inputs.push_back(wrapped.canvas);
  finish(wrapped);

  program_ = model_->compile(std::move(graph));
  runner_ = std::make_unique<Runner>(program_, model_->backend().device(),
                                     Batching{.fixed = fixed, .largest = largest_batch});
}

void ImageNetwork::settle_canvas(const ImageInput& input) {
  canvas_ = usual_canvas(*model_, input, preprocessing_);
  if (!follows_picture(preprocessing_.fit)) return;

  const ShapeRange* profile = profile_of(*model_, input);
  const Size least = profile != nullptr ? input.size_in(profile->min) : Size{1, 1};
  const Size most =
      profile != nullptr ? input.size_in(profile->max) : Size{kLongestCanvas, kLongestCanvas};
  const int step = preprocessing_.multiple;
  for (const auto side : {&Size::width, &Size::height}) {
    const int fixed = input.size.*side;
    smallest_canvas_.*side =
        fixed > 0 ? fixed : static_cast<int>(round_up(std::max(least.*side, 1), step));
    largest_canvas_.*side =
        fixed > 0 ? fixed : std::max(most.*side / step * step, smallest_canvas_.*side);
  }
  canvas_varies_ = smallest_canvas_.width != largest_canvas_.width ||
                   smallest_canvas_.height != largest_canvas_.height;
  if (!canvas_varies_) {
    preprocessing_.fit = preprocessing_.fixed_fit;
  } else if (profile == nullptr) {
    canvas_ = canvas_for(kTypicalPicture);
  }
}

Size ImageNetwork::canvas_for(Size picture) const {
  if (!canvas_varies_) return canvas_;
  const Size wanted = preprocessing_.canvas_for(picture, largest_canvas_);
  return {std::max(wanted.width, smallest_canvas_.width),
          std::max(wanted.height, smallest_canvas_.height)};
}

std::vector<CanvasGroup> ImageNetwork::group_by_canvas(std::span<const Image> images) const {
  std::map<std::pair<int, int>, std::size_t> places;
  std::vector<CanvasGroup> groups;
  for (std::size_t index = 0; index < images.size(); ++index) {
    const Size canvas = canvas_for({images[index].width, images[index].height});
    const auto [place, is_new] = places.try_emplace({canvas.width, canvas.height}, groups.size());
    if (is_new) groups.push_back({.canvas = canvas});
    groups[place->second].members.push_back(index);
  }
  return groups;
}

std::int64_t ImageNetwork::largest_batch() const { return runner_->pass_sizes().back(); }

std::vector<Tensor> ImageNetwork::run(Executor& executor, const Tensor& table, Size canvas,
                                      bool outputs_on_device) const {
  if (!canvas_varies_) {
    return runner_->run(executor, {.inputs = {&table, 1}, .outputs_on_device = outputs_on_device});
  }
  const std::array inputs{table, vision::canvas_tensor(table.shape()[0], canvas)};
  return runner_->run(executor, {.inputs = inputs, .outputs_on_device = outputs_on_device});
}

std::vector<Shape> ImageNetwork::input_shapes(std::int64_t rows) const {
  std::vector<Shape> shapes{{rows, vision::kImageRowWords}};
  if (canvas_varies_) shapes.push_back(vision::canvas_tensor(rows, canvas_).shape());
  return shapes;
}

void ImageNetwork::warm_up() const {
  const std::shared_ptr<Executor> executor = acquire();
  for (const std::int64_t rows : runner_->pass_sizes()) {
    program_->prepare(input_shapes(rows));
    run(*executor, zeros(DType::i32, {rows, vision::kImageRowWords}), canvas_);
  }
  if (!canvas_varies_) return;
  // Other canvases run on the kernels that serve any shape, which must be compiled too.
  const auto other = [&](int usual, int least, int most) {
    return usual < most ? usual + preprocessing_.multiple
                        : std::max(usual - preprocessing_.multiple, least);
  };
  run(*executor, zeros(DType::i32, {1, vision::kImageRowWords}),
      {other(canvas_.width, smallest_canvas_.width, largest_canvas_.width),
       other(canvas_.height, smallest_canvas_.height, largest_canvas_.height)});
}

PlanReport ImageNetwork::describe(std::int64_t rows) const {
  return program_->describe(input_shapes(rows));
}

}  // namespace foveal
