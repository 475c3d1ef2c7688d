#include "core/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "core/file.h"
#include "core/scope_exit.h"

namespace foveal {

Process::Process(const std::vector<std::string>& arguments, const std::vector<int>& files) {
  const auto check = [&](int error) {
    errno = error;
    if (error != 0) fail_io(arguments[0], "start");
  };
  posix_spawn_file_actions_t actions;
  check(posix_spawn_file_actions_init(&actions));
  const ScopeExit free_actions([&] { posix_spawn_file_actions_destroy(&actions); });
  posix_spawnattr_t attributes;
  check(posix_spawnattr_init(&attributes));
  const ScopeExit free_attributes([&] { posix_spawnattr_destroy(&attributes); });
  check(posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP));

  // Copies above the child's numbers, so that setting one does not replace another's source.
  std::vector<Descriptor> copies;
  const int count = static_cast<int>(files.size());
  for (int number = 0; number < count; ++number) {
    if (!copies.emplace_back(::fcntl(files[number], F_DUPFD_CLOEXEC, count))) check(errno);
    check(posix_spawn_file_actions_adddup2(&actions, copies.back().get(), number));
  }
  std::vector<char*> words;
  words.reserve(arguments.size() + 1);
  for (const std::string& argument : arguments)
    words.push_back(const_cast<char*>(argument.c_str()));
  words.push_back(nullptr);
  check(posix_spawnp(&id_, words[0], &actions, &attributes, words.data(), environ));
}

Process::~Process() {
  if (id_ < 0) return;
  ::kill(id_, SIGKILL);
  wait();
}

int Process::wait() {
  while (id_ >= 0 && ::waitpid(id_, &status_, 0) < 0 && errno == EINTR) {
  }
  id_ = -1;
  return WIFSIGNALED(status_) ? -WTERMSIG(status_) : WEXITSTATUS(status_);
}

Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail_io("a pipe", "create");
  }
  ours = Descriptor(ends[0]);
  theirs = Descriptor(ends[1]);
}

bool Pipe::send(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::send(ours.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

bool Pipe::receive(std::span<char> out, const std::stop_token& stop) const {
  while (!out.empty()) {
    const ssize_t count = read_until_stopped(ours.get(), out.data(), out.size(), stop);
    if (count < 0) fail_io("a pipe", "read");
    if (count == 0) return false;
    out = out.subspan(count);
  }
  return true;
}

std::optional<std::string> Pipe::receive_line(const std::stop_token& stop) {
  std::size_t end = 0;
  while ((end = unread_.find('\n')) == std::string::npos) {
    std::array<char, 1024> piece{};
    const ssize_t count = read_until_stopped(ours.get(), piece.data(), piece.size(), stop);
    if (count < 0) fail_io("a pipe", "read");
    if (count == 0) return std::nullopt;
    unread_.append(piece.data(), count);
  }
  std::string line = unread_.substr(0, end);
  unread_.erase(0, end + 1);
  return line;
}

CapturedOutput::CapturedOutput() : file(::memfd_create("foveal", MFD_CLOEXEC)) {
  if (!file) fail_io("a file in memory", "create");
}

std::string CapturedOutput::text() const {
  std::string text(1 << 16, '\0');
  const ssize_t count = ::pread(file.get(), text.data(), text.size(), 0);
  if (count < 0) fail_io("a file in memory", "read");
  text.resize(count);
  return text;
}

}  // namespace foveal
