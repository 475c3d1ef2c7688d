#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "foveal/image.h"

namespace foveal::media {

/// Decodes batches of JPEG files into GPU memory, which it recycles. Thread-safe.
class GpuJpegDecoder {
 public:
  struct File {
    /// Must pass is_plain_jpeg().
    std::string_view bytes;
    int width = 0;
    int height = 0;
  };

  /// Throws DeviceError if nvJPEG is missing, or if `need_hardware` and the GPU has no JPEG engine.
  GpuJpegDecoder(int device, bool need_hardware);
  ~GpuJpegDecoder();

  /// An RGB image for each file, complete when the call returns. It is empty for a file that nvJPEG
  /// does not take.
  std::vector<Image> decode(std::span<const File> files) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace foveal::media
