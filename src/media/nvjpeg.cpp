#include "media/nvjpeg.h"

#include <nvjpeg.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/shape.h"
#include "gpu/gpu.h"

namespace foveal::media {
namespace {

using cuda::Gpu;
using File = GpuJpegDecoder::File;

struct Nvjpeg {
  Library library;
  FOVEAL_IMPORT(nvjpegCreateEx);
  FOVEAL_IMPORT(nvjpegDestroy);
  FOVEAL_IMPORT(nvjpegJpegStateCreate);
  FOVEAL_IMPORT(nvjpegJpegStateDestroy);
  FOVEAL_IMPORT(nvjpegJpegStreamCreate);
  FOVEAL_IMPORT(nvjpegJpegStreamDestroy);
  FOVEAL_IMPORT(nvjpegJpegStreamParseHeader);
  FOVEAL_IMPORT(nvjpegDecodeBatchedSupported);
  FOVEAL_IMPORT(nvjpegDecodeBatchedInitialize);
  FOVEAL_IMPORT(nvjpegDecodeBatched);
};

const Nvjpeg& nvjpeg() {
  static const Nvjpeg api{Library::open("libnvjpeg.so.13", {"nvidia/cu13/lib"})};
  return api;
}

void check(nvjpegStatus_t status, std::string_view call) {
  if (status == NVJPEG_STATUS_ALLOCATOR_FAILURE) {
    fail<DeviceError>("out of GPU memory in nvJPEG; use a smaller batch or the cpu decoder");
  }
  if (status != NVJPEG_STATUS_SUCCESS) {
    fail<DeviceError>("{} failed with nvJPEG status {}", call, static_cast<int>(status));
  }
}

#define FOVEAL_NVJPEG(function, ...) check(nvjpeg().function(__VA_ARGS__), #function)

template <class T>
std::shared_ptr<T> own(const Gpu& gpu, T* handle, nvjpegStatus_t (*destroy)(T*)) {
  return gpu.own(handle, [destroy](T* owned) {
    return destroy(owned) == NVJPEG_STATUS_SUCCESS ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
  });
}

/// Null if the GPU lacks the back end.
std::shared_ptr<nvjpegHandle> open_handle(const Gpu& gpu, nvjpegBackend_t backend) {
  // Interpolated chroma is what libjpeg-turbo gives; the default repeats samples.
  constexpr unsigned kFlags = NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION;
  nvjpegHandle_t handle = nullptr;
  const nvjpegStatus_t status = nvjpeg().nvjpegCreateEx(backend, nullptr, nullptr, kFlags, &handle);
  if (status != NVJPEG_STATUS_SUCCESS && backend == NVJPEG_BACKEND_HARDWARE) {
    log(LogLevel::debug, "nvJPEG's hardware back end gave status {}", static_cast<int>(status));
    return nullptr;
  }
  check(status, "nvjpegCreateEx");
  return own(gpu, handle, nvjpeg().nvjpegDestroy);
}

/// What one thread decodes with.
class Lane {
 public:
  Lane(const Gpu& gpu, std::shared_ptr<nvjpegHandle> handle)
      : stream_(gpu.create_stream()), handle_(std::move(handle)) {
    nvjpegJpegState_t state = nullptr;
    FOVEAL_NVJPEG(nvjpegJpegStateCreate, handle_.get(), &state);
    state_ = own(gpu, state, nvjpeg().nvjpegJpegStateDestroy);
    nvjpegJpegStream_t header = nullptr;
    FOVEAL_NVJPEG(nvjpegJpegStreamCreate, handle_.get(), &header);
    header_ = own(gpu, header, nvjpeg().nvjpegJpegStreamDestroy);
  }

  bool takes(const File& file) const {
    // At the edges of a tiny picture the two decoders differ by dozens of levels.
    constexpr int kShortestSide = 64;
    int unsupported = 1;
    return std::min(file.width, file.height) >= kShortestSide &&
           nvjpeg().nvjpegJpegStreamParseHeader(handle_.get(), data_of(file), file.bytes.size(),
                                                header_.get()) == NVJPEG_STATUS_SUCCESS &&
           nvjpeg().nvjpegDecodeBatchedSupported(handle_.get(), header_.get(), &unsupported) ==
               NVJPEG_STATUS_SUCCESS &&
           unsupported == 0;
  }

  /// Decodes the files at `indices` into their images, and empties those that fail.
  void decode(std::span<const std::size_t> indices, std::span<const File> files,
              std::span<Image> images) {
    std::vector<const unsigned char*> data;
    std::vector<std::size_t> lengths;
    std::vector<nvjpegImage_t> outputs;
    for (const std::size_t i : indices) {
      data.push_back(data_of(files[i]));
      lengths.push_back(files[i].bytes.size());
      outputs.push_back({{const_cast<std::uint8_t*>(images[i].data)},
                         {static_cast<std::size_t>(images[i].stride)}});
    }
    if (batch_ != indices.size()) {
      FOVEAL_NVJPEG(nvjpegDecodeBatchedInitialize, handle_.get(), state_.get(),
                    static_cast<int>(indices.size()), 1, NVJPEG_OUTPUT_RGBI);
      batch_ = indices.size();
    }
    const nvjpegStatus_t status = nvjpeg().nvjpegDecodeBatched(
        handle_.get(), state_.get(), data.data(), lengths.data(), outputs.data(), stream_.get());
    FOVEAL_CU(cuStreamSynchronize, stream_.get());
    if (status == NVJPEG_STATUS_SUCCESS) return;
    if (status == NVJPEG_STATUS_ALLOCATOR_FAILURE) check(status, "nvjpegDecodeBatched");

    // One bad file fails its whole batch, and leaves the state to be initialized again.
    batch_ = 0;
    if (indices.size() == 1) {
      log(LogLevel::debug, "nvJPEG refused a file with status {}", static_cast<int>(status));
      images[indices[0]] = {};
      return;
    }
    decode(indices.first(indices.size() / 2), files, images);
    decode(indices.subspan(indices.size() / 2), files, images);
  }

 private:
  static const unsigned char* data_of(const File& file) {
    return reinterpret_cast<const unsigned char*>(file.bytes.data());
  }

  cuda::Handle<CUstream> stream_;
  std::shared_ptr<nvjpegHandle> handle_;
  std::shared_ptr<nvjpegJpegState> state_;
  std::shared_ptr<nvjpegJpegStream> header_;
  std::size_t batch_ = 0;
};

/// Blocks of GPU memory that come back when their last image is dropped. The JPEG engines do not
/// wait for a stream, which rules out the stream-ordered pool.
class Blocks : public std::enable_shared_from_this<Blocks> {
 public:
  std::shared_ptr<std::uint8_t> take(const Gpu& gpu, std::size_t bytes) {
    Block block = take_idle();
    if (block.bytes < bytes) {
      // A little spare lets the block serve the next, slightly larger batch.
      block = {nullptr, bytes + bytes / 4};
      CUdeviceptr address = 0;
      const CUresult result = cuda::driver().cuMemAlloc(&address, block.bytes);
      if (result == CUDA_ERROR_OUT_OF_MEMORY) check(NVJPEG_STATUS_ALLOCATOR_FAILURE, {});
      cuda::check(result, "cuMemAlloc");
      block.memory = gpu.own(reinterpret_cast<std::uint8_t*>(address), [](std::uint8_t* memory) {
        return cuda::driver().cuMemFree(cuda::address_of(memory));
      });
    }
    return {block.memory.get(), [self = shared_from_this(), block](std::uint8_t*) {
              const std::scoped_lock lock(self->mutex_);
              self->idle_.push_back(block);
            }};
  }

 private:
  struct Block {
    std::shared_ptr<std::uint8_t> memory;
    std::size_t bytes = 0;
  };

  /// The largest, if there is any.
  Block take_idle() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return {};
    const auto largest = std::ranges::max_element(idle_, {}, &Block::bytes);
    Block block = std::move(*largest);
    idle_.erase(largest);
    return block;
  }

  std::mutex mutex_;
  std::vector<Block> idle_;
};

}  // namespace

struct GpuJpegDecoder::State {
  const Gpu& gpu;
  nvjpegBackend_t backend = NVJPEG_BACKEND_HARDWARE;
  std::shared_ptr<Blocks> blocks = std::make_shared<Blocks>();
  std::mutex mutex;
  std::vector<std::unique_ptr<Lane>> idle;

  std::unique_ptr<Lane> take_lane() {
    if (const std::scoped_lock lock(mutex); !idle.empty()) {
      std::unique_ptr<Lane> lane = std::move(idle.back());
      idle.pop_back();
      return lane;
    }
    auto handle = open_handle(gpu, backend);
    return handle ? std::make_unique<Lane>(gpu, std::move(handle)) : nullptr;
  }

  void give_back(std::unique_ptr<Lane> lane) {
    const std::scoped_lock lock(mutex);
    idle.push_back(std::move(lane));
  }
};

GpuJpegDecoder::GpuJpegDecoder(int device, bool need_hardware)
    : state_(new State{Gpu::open(device)}) {
  const Gpu::Scope scope(state_->gpu);
  std::unique_ptr<Lane> lane = state_->take_lane();
  if (!lane) {
    if (need_hardware) fail<DeviceError>("nvJPEG finds no JPEG engine on {}", state_->gpu.name());
    state_->backend = NVJPEG_BACKEND_GPU_HYBRID;
    lane = state_->take_lane();
  }
  state_->give_back(std::move(lane));
}

GpuJpegDecoder::~GpuJpegDecoder() = default;

std::vector<Image> GpuJpegDecoder::decode(std::span<const File> files) const {
  const Gpu::Scope scope(state_->gpu);
  std::unique_ptr<Lane> lane = state_->take_lane();
  if (!lane) fail<DeviceError>("nvJPEG cannot open the JPEG engines again; use the cpu decoder");

  const auto stride_of = [](const File& file) {
    return round_up(std::int64_t{3} * file.width, 256);
  };
  std::vector<std::size_t> taken;
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (!lane->takes(files[i])) continue;
    taken.push_back(i);
    bytes += stride_of(files[i]) * files[i].height;
  }
  std::vector<Image> images(files.size());
  if (!taken.empty()) {
    const std::shared_ptr<std::uint8_t> block = state_->blocks->take(state_->gpu, bytes);
    const std::uint8_t* next = block.get();
    for (const std::size_t i : taken) {
      const File& file = files[i];
      images[i] = {next,
                   file.width,
                   file.height,
                   PixelFormat::rgb,
                   stride_of(file),
                   Device::cuda(state_->gpu.index()),
                   block};
      next += stride_of(file) * file.height;
    }
    lane->decode(taken, files, images);
  }
  state_->give_back(std::move(lane));
  return images;
}

}  // namespace foveal::media
