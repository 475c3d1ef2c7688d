#pragma once

#include <sys/types.h>

#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "core/descriptor.h"

namespace foveal {

/// A child process, started without a shell and killed if it is still running at destruction. It
/// has its own process group, so that Ctrl-C reaches only the parent.
class Process {
 public:
  /// `files[i]` becomes the child's descriptor i. Throws IoError if the program cannot start.
  Process(const std::vector<std::string>& arguments, const std::vector<int>& files);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// Waits for the end. Returns the exit status, or minus the signal that ended it.
  int wait();

 private:
  pid_t id_ = -1;
  int status_ = 0;
};

/// A one-way connection between this process and a child.
struct Pipe {
  Pipe();
  /// False if the child has gone, which raises no SIGPIPE.
  bool send(std::string_view bytes) const;
  /// Fills `out`. False if the data ended first, or at a stop.
  bool receive(std::span<char> out, const std::stop_token& stop) const;
  /// Without its end. It reads ahead, so a pipe is read with this or with receive(), not both.
  std::optional<std::string> receive_line(const std::stop_token& stop);

  Descriptor ours;
  /// To be closed once the child has it.
  Descriptor theirs;

 private:
  std::string unread_;
};

/// A file in memory, which a child can write without ever waiting for a reader.
struct CapturedOutput {
  CapturedOutput();
  /// Its first 64 KiB.
  std::string text() const;

  Descriptor file;
};

}  // namespace foveal
