#pragma once

#include <any>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "foveal/stream.h"

namespace foveal::pipeline {

/// A frame on its way through the pipeline.
struct Item : Frame {
  /// What to name its output files after: its path inside the folder that was given, or else the
  /// last part of its path.
  std::string name;
  /// Which input it came from: how many calls of Pipeline::Selector came before that input's.
  std::size_t input = 0;
  /// digest_of() the whole file, if that was read into memory, as an image is. Otherwise 0.
  std::uint64_t digest = 0;
  /// With an `error`: the file's content is at fault, so another try would fail too. False if it
  /// could not be read, or if a tool, a library or memory was lacking.
  bool damaged = false;
  /// The task's answer.
  std::any result;
  /// An encoded picture that Task::finish made for the writer.
  std::string picture;
};

/// What the pipeline runs on each batch.
struct Task {
  /// Where the images may be.
  Device device = Device::cpu();
  /// The most images in one call of `infer`.
  std::size_t batch = 1;
  /// Sets each item's `result`, or its `error`, from its `image`, which is in RGB on the host or on
  /// `device`. Several threads call it at once. After InvalidInput, Unsupported or NumericError
  /// each item is tried alone, and only those that fail again get an `error`. Anything else ends
  /// the run.
  std::function<void(std::span<Item* const>)> infer;
  /// Optional. Called after `infer` for each item without an error, from many threads at once.
  std::function<void(Item&)> finish;
};

/// The items' images, for Task::infer.
std::vector<Image> images_of(std::span<Item* const> items);

/// Runs Task::infer as its comment says. Then moves the images to the host, or drops them.
void infer_each_once(const Task& task, std::span<Item* const> items, bool keep_images);

/// What ResultStream's constructor takes.
std::unique_ptr<detail::UntypedStream> start(Task task, std::vector<std::string> inputs,
                                             const StreamOptions& options);

/// Results are Detections.
Task detection_task(const Detector& detector);

}  // namespace foveal::pipeline
