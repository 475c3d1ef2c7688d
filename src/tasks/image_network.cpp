#include "tasks/image_network.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <utility>

#include "core/convert.h"
#include "core/error.h"
#include "core/hash.h"
#include "core/log.h"
#include "core/shape.h"
#include "engine/samples.h"
#include "tasks/canvas_runner.h"
#include "tasks/crops.h"
#include "tasks/image_table.h"
#include "tasks/sample_photos.h"
#include "vision/nodes.h"

namespace foveal {
namespace {

using vision::Size;

// Without a profile, a picture that asks for a longer side is scaled down to this.
constexpr int kLongestCanvas = 4096;
constexpr Size kTypicalPicture{640, 480};
constexpr Size kTypicalVideo{1920, 1080};

bool may_pad(const Preprocessing& preprocessing) {
  if (covers_canvas(preprocessing.fit)) return false;
  return !follows_picture(preprocessing.fit) || preprocessing.multiple > 1;
}

bool takes_canvas(const Graph& graph, const ImageInput& input, Size canvas) {
  try {
    specialize_for(graph, input, canvas);
    return true;
  } catch (const InvalidInput& error) {
    log(LogLevel::debug, "the model does not take {}x{}: {}", canvas.height, canvas.width,
        error.what());
    return false;
  }
}

/// From `least` up, the shortest sides that a letterbox on `full` may be cut down to. Some exports
/// declare an open size but hold the grids of one, and a TopK needs enough cells to choose from.
Size thinnest_canvas(const Graph& graph, const ImageInput& input, Size least, Size full) {
  for (const auto side : {&Size::width, &Size::height}) {
    Size thin = full;
    thin.*side = std::min(least.*side, full.*side);
    while (thin.*side < full.*side && !takes_canvas(graph, input, thin)) {
      thin.*side = std::min(thin.*side * 2, full.*side);
    }
    least.*side = thin.*side;
  }
  return least;
}

/// The subject's box, and the points where the eyes, nose and mouth of a face would be in it.
vision::CropRequest request_for(const SamplePhoto& photo, const vision::ImageRow& row) {
  constexpr std::array<vision::Point, vision::kFacePoints> kFace{
      {{0.34F, 0.36F}, {0.66F, 0.36F}, {0.5F, 0.54F}, {0.37F, 0.7F}, {0.63F, 0.7F}}};
  const Box& box = photo.subject;
  vision::CropRequest request = request_in(row);
  request.box = corners_of(box);
  std::ranges::transform(kFace, request.points, [&](vision::Point point) {
    return vision::Point{std::lerp(box.x1, box.x2, point.x), std::lerp(box.y1, box.y2, point.y)};
  });
  return request;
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
  // A minimal letterbox has few canvases, which pictures often share. Enlarging a fixed batch would
  // also fix the size.
  const Value& picture = model_->graph()[model_->graph().inputs[input.index]];
  const bool batches = !canvas_varies_ || (is_minimal() && picture.shape.value()[0] < 0);
  Network network = model_->network(batches ? std::span(shapes) : std::span<const Shape>());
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
  takes_crops_ = wrapped.valid != kNoValue;
  task_ = content_hash(fmt::format("{} {}x{} {}", preprocessing_.to_toml(), canvas_.width,
                                   canvas_.height, graph.nodes.back().op));

  program_ = model_->compile(std::move(graph));
  const Batching batching{.fixed = fixed,
                          .largest = std::max(largest_batch, network.least_batch),
                          .smallest = network.least_batch};
  runner_ = canvas_varies_
                ? std::make_unique<CanvasRunner>(program_, model_->options(), batching)
                : std::make_unique<Runner>(program_, model_->backend().device(), batching);
}

void ImageNetwork::settle_canvas(const ImageInput& input) {
  canvas_ = usual_canvas(*model_, input, preprocessing_);
  if (!follows_picture(preprocessing_.fit) && !is_minimal()) return;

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
  if (is_minimal()) {
    preprocessing_.full_canvas = largest_canvas_ = canvas_;
    smallest_canvas_ = thinnest_canvas(model_->graph(), input, smallest_canvas_, canvas_);
  }
  canvas_varies_ = smallest_canvas_.width != largest_canvas_.width ||
                   smallest_canvas_.height != largest_canvas_.height;
  if (!canvas_varies_ && !is_minimal()) preprocessing_.fit = preprocessing_.fixed_fit;

  // A profile says what size to expect, and so does a letterbox that is not square.
  if (!canvas_varies_ || profile != nullptr || (is_minimal() && canvas_.width != canvas_.height)) {
    return;
  }
  canvas_ = canvas_for(kTypicalPicture);
  if (is_minimal()) video_canvas_ = canvas_for(kTypicalVideo);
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

std::vector<Tensor> ImageNetwork::inputs_for(const Tensor& table, Size canvas) const {
  if (!canvas_varies_) return {table};
  return {table, vision::canvas_tensor(table.shape()[0], canvas)};
}

std::vector<Tensor> ImageNetwork::run(Executor& executor, const Tensor& table, Size canvas,
                                      bool outputs_on_device) const {
  measure();
  const std::vector<Tensor> inputs = inputs_for(table, canvas);
  const RunRequest request{.inputs = inputs, .outputs_on_device = outputs_on_device};
  if (outputs_on_device) return runner_->run(executor, request);
  std::vector<Tensor> outputs;
  mending(executor, table, canvas, [&] { outputs = runner_->run(executor, request); });
  return outputs;
}

void ImageNetwork::mending(Executor& executor, const Tensor& table, Size canvas,
                           const std::function<void()>& attempt) const {
  measure();
  MeasuredPrecision& precision = model_->precision();
  while (true) {
    const unsigned revision = precision.revision();
    try {
      return attempt();
    } catch (const NumericError& error) {
      const auto every_row = [&] { return samples_of(executor, table, canvas); };
      if (!precision.mend(*program_, revision, error.what(), every_row)) throw;
    }
  }
}

MeasuredPrecision::Samples ImageNetwork::samples_of(Executor& executor, const Tensor& table,
                                                    Size canvas) const {
  const std::int64_t rows = table.shape()[0];
  const std::int64_t size = runner_->pass_sizes().front();
  MeasuredPrecision::Samples samples;
  for (std::int64_t first = 0; first < rows; first += size) {
    const Tensor part = table.rows(first, std::min(first + size, rows));
    samples.push_back(inputs_for(padded(executor, part, size), canvas));
  }
  // The measurement runs on another stream.
  executor.synchronize();
  return samples;
}

void ImageNetwork::measure() const {
  MeasuredPrecision& precision = model_->precision();
  if (precision.is_fixed()) return;
  std::call_once(*measured_, [&] {
    const std::vector<std::string> given = sample_photos(model_->options());
    std::unique_ptr<Executor> executor;
    std::vector<Tensor> pixels;
    precision.measure_task(*program_, task_, digest_of_photos(given), [&] {
      executor = program_->create_executor();
      MeasuredPrecision::Samples samples;
      for (const SamplePhoto& photo : read_sample_photos(given)) {
        vision::ImageRow row =
            stage_image(photo.image, model_->backend().device(), *executor, pixels);
        if (takes_crops_) {
          row = std::bit_cast<vision::ImageRow>(request_for(photo, row));
        } else {
          preprocessing_.place(row, {0, 0, row.width, row.height}, canvas_);
        }
        const Tensor table = copy_to(table_over({&row, 1}), Device::cpu());
        samples.push_back(samples_of(*executor, table, canvas_)[0]);
      }
      return samples;
    });
  });
}

std::vector<Shape> ImageNetwork::input_shapes(std::int64_t rows, Size canvas) const {
  std::vector<Shape> shapes{{rows, vision::kImageRowWords}};
  if (canvas_varies_) shapes.push_back(vision::canvas_tensor(rows, canvas).shape());
  return shapes;
}

std::vector<Size> ImageNetwork::untuned_canvases() const {
  if (!canvas_varies_) return {};
  if (is_minimal()) {
    return {largest_canvas_,
            {smallest_canvas_.width, largest_canvas_.height},
            {largest_canvas_.width, smallest_canvas_.height}};
  }
  const auto other = [&](int usual, int least, int most) {
    return usual < most ? usual + preprocessing_.multiple
                        : std::max(usual - preprocessing_.multiple, least);
  };
  return {{other(canvas_.width, smallest_canvas_.width, largest_canvas_.width),
           other(canvas_.height, smallest_canvas_.height, largest_canvas_.height)}};
}

void ImageNetwork::warm_up() const {
  measure();
  std::vector tuned{canvas_};
  if (video_canvas_) tuned.push_back(*video_canvas_);
  if (canvas_varies_) static_cast<CanvasRunner&>(*runner_).settle(tuned);
  const std::shared_ptr<Executor> executor = acquire();
  for (const std::int64_t rows : runner_->pass_sizes()) {
    const Tensor blank = zeros(DType::i32, {rows, vision::kImageRowWords});
    for (const Size canvas : tuned) {
      program_->prepare(input_shapes(rows, canvas));
      run(*executor, blank, canvas);
    }
    // Other canvases run on the kernels that serve any shape, which must be compiled too.
    for (const Size canvas : untuned_canvases()) run(*executor, blank, canvas);
  }
}

}  // namespace foveal
