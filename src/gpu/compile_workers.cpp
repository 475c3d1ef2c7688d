#include "gpu/compile_workers.h"

#include <unistd.h>

#include <array>
#include <bit>
#include <memory>
#include <mutex>
#include <sstream>
#include <vector>

#include "core/error.h"
#include "core/log.h"
#include "core/process.h"
#include "foveal/unstable/compile_worker.h"

namespace foveal::cuda {
namespace {

/// A message is its length and then its bytes.
using MessageLength = std::array<char, sizeof(std::size_t)>;

bool send_message(const Pipe& pipe, std::string_view message) {
  const auto length = std::bit_cast<MessageLength>(message.size());
  return pipe.send({length.data(), length.size()}) && pipe.send(message);
}

std::optional<std::string> receive_message(const Pipe& pipe) {
  MessageLength length{};
  if (!pipe.receive(length, {})) return std::nullopt;
  std::string message(std::bit_cast<std::size_t>(length), '\0');
  return pipe.receive(message, {}) ? std::optional(std::move(message)) : std::nullopt;
}

struct Worker {
  Pipe pipe;
  CapturedOutput messages;
  Process process;

  explicit Worker(const std::string& command)
      : process({command, std::string(kCompileWorkerCommand), nvrtc_library().path()},
                {pipe.theirs.get(), messages.file.get(), messages.file.get()}) {
    pipe.theirs = Descriptor();
  }

  /// The answer starts with the worker's hash of the request, which differs if the command is of
  /// another version, with other kernels.
  std::optional<std::string> compile(const Compilation& compilation) const {
    const std::string head =
        fmt::format("{} {:d} {}", compilation.sm, compilation.exact_math, compilation.entry);
    const bool understood = send_message(pipe, head) && send_message(pipe, compilation.source) &&
                            receive_message(pipe) == compilation.hash();
    return understood ? receive_message(pipe) : std::nullopt;
  }
};

std::mutex workers_mutex;
std::vector<std::unique_ptr<Worker>> idle_workers;

}  // namespace

std::optional<std::string> compile_in_worker(const Compilation& compilation) {
  std::unique_ptr<Worker> worker;
  if (const std::scoped_lock lock(workers_mutex); !idle_workers.empty()) {
    worker = std::move(idle_workers.back());
    idle_workers.pop_back();
  }
  try {
    if (!worker) worker = std::make_unique<Worker>(own_folder() / "../bin/foveal");
    std::optional<std::string> cubin = worker->compile(compilation);
    if (!cubin) fail<IoError>("it said: {}", worker->messages.text());
    const std::scoped_lock lock(workers_mutex);
    idle_workers.push_back(std::move(worker));
    return cubin;
  } catch (const IoError& error) {
    log(LogLevel::debug, "no worker compiled {}: {}", compilation.entry, error.what());
    return std::nullopt;
  }
}

void stop_idle_workers() {
  const std::scoped_lock lock(workers_mutex);
  idle_workers.clear();
}

}  // namespace foveal::cuda

namespace foveal {

void serve_compilations(const std::string& nvrtc_path) {
  // Once the process holds this NVRTC, no other is looked for.
  Library::open(nvrtc_path);
  Pipe pipe;
  pipe.ours = Descriptor(STDIN_FILENO);
  while (const std::optional<std::string> head = cuda::receive_message(pipe)) {
    cuda::Compilation compilation{.source = cuda::receive_message(pipe).value_or("")};
    std::istringstream(*head) >> compilation.sm >> compilation.exact_math >> compilation.entry;
    cuda::send_message(pipe, compilation.hash());
    cuda::send_message(pipe, cuda::compile(compilation));
  }
}

}  // namespace foveal
