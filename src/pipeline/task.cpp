#include "pipeline/task.h"

#include <cstring>
#include <mutex>
#include <utility>

#include "foveal/engine.h"
#include "foveal/error.h"
#include "media/codecs.h"
#include "pipeline/pipeline.h"

namespace foveal::pipeline {
namespace {

/// The message of a failure that an image may have caused. Others are thrown.
std::optional<std::string> try_infer(const Task& task, std::span<Item* const> items) {
  try {
    task.infer(items);
    return std::nullopt;
  } catch (const InvalidInput& error) {
    return error.what();
  } catch (const Unsupported& error) {
    return error.what();
  } catch (const NumericError& error) {
    return error.what();
  }
}

/// Throws if the task also fails on an ordinary picture, since then the model is at fault.
void require_working_model(const Task& task, Item item) {
  item.image = media::new_image(640, 480);
  item.width = item.image.width;
  item.height = item.image.height;
  std::memset(media::pixels_of(item.image), 114, item.image.row_bytes() * item.height);
  Item* const pointer = &item;
  try {
    task.infer({&pointer, 1});
  } catch (const NumericError&) {
    // An overflow depends on the pixels, so it says nothing of other pictures.
    return;
  }
}

Image on_host(Image image) {
  if (!image.device.is_cuda()) return image;
  const Tensor rows = Tensor::wrap(image.data, DType::u8, {image.height, image.row_bytes()},
                                   image.device, image.owner);
  const Tensor copy = copy_to(rows, Device::cpu());
  image.data = static_cast<const std::uint8_t*>(copy.data());
  image.device = Device::cpu();
  image.owner = copy.owner();
  return image;
}

class TaskStream final : public detail::UntypedStream {
 public:
  TaskStream(Task task, std::vector<std::string> inputs, const StreamOptions& options)
      : pipeline_(std::move(task), std::move(inputs), options) {}

  bool pull(Frame& frame, std::any& result) override {
    const std::scoped_lock lock(mutex_);
    std::optional<Item> item = pipeline_.next();
    if (!item) return false;
    result = std::move(item->result);
    frame = std::move(static_cast<Frame&>(*item));
    return true;
  }

  void stop() override { pipeline_.stop(); }

 private:
  std::mutex mutex_;
  Pipeline pipeline_;
};

}  // namespace

std::vector<Image> images_of(std::span<Item* const> items) {
  std::vector<Image> images;
  images.reserve(items.size());
  for (const Item* item : items) images.push_back(item->image);
  return images;
}

void infer_each_once(const Task& task, std::span<Item* const> items, bool keep_images) {
  if (const auto error = try_infer(task, items)) {
    require_working_model(task, *items[0]);
    for (Item* item : items) {
      if (!item->error.empty()) continue;
      if (const auto alone = items.size() == 1 ? error : try_infer(task, {&item, 1})) {
        item->error = *alone;
        item->result.reset();
      }
    }
  }
  for (Item* item : items) item->image = keep_images ? on_host(item->image) : Image();
}

std::unique_ptr<detail::UntypedStream> start(Task task, std::vector<std::string> inputs,
                                             const StreamOptions& options) {
  return std::make_unique<TaskStream>(std::move(task), std::move(inputs), options);
}

}  // namespace foveal::pipeline
