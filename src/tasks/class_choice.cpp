#include "tasks/class_choice.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"

namespace foveal {
namespace {

/// Some of the names for a message: those that are like `name`, or else the first.
std::string names_like(const std::string& name, const std::vector<std::string>& labels) {
  constexpr std::size_t kMostShown = 8;
  std::vector<std::string> shown;
  std::ranges::copy_if(labels, std::back_inserter(shown), [&](const std::string& label) {
    return ascii_lower(label).find(ascii_lower(name)) != std::string::npos;
  });
  if (shown.empty()) shown = labels;
  shown.resize(std::min(shown.size(), kMostShown));
  return printable(fmt::to_string(fmt::join(shown, ", ")));
}

void check_class_id(int id, const std::vector<std::string>& labels, int count) {
  if (id < 0 || (count > 0 && id >= count)) {
    fail("classes holds {}; expected ids from 0{}", id,
         count > 0 ? fmt::format(" to {}", count - 1) : "");
  }
  const auto namesake = std::ranges::find(labels, std::to_string(id));
  if (namesake == labels.end() || labels[id] == *namesake) return;
  log(LogLevel::warning,
      R"(classes: {0} is the id of "{1}"; the class called "{0}" has the id {2})", id,
      printable(labels[id]), namesake - labels.begin());
}

}  // namespace

std::vector<std::int64_t> choose_classes(std::span<const ClassChoice> choices,
                                         const std::vector<std::string>& labels, int count) {
  std::set<std::int64_t> ids;
  for (const ClassChoice& choice : choices) {
    if (const int* id = std::get_if<int>(&choice)) {
      check_class_id(*id, labels, labels.empty() ? count : static_cast<int>(labels.size()));
      ids.insert(*id);
      continue;
    }
    const auto& name = std::get<std::string>(choice);
    if (labels.empty()) {
      fail("classes holds \"{}\", but the classes have no names; give ids, or labels",
           printable(name));
    }
    if (std::ranges::find(labels, name) == labels.end()) {
      fail("classes holds \"{}\", which is none of the {} names, such as {}", printable(name),
           labels.size(), names_like(name, labels));
    }
    for (std::int64_t id = 0; id < std::ssize(labels); ++id) {
      if (labels[id] == name) ids.insert(id);
    }
  }
  return {ids.begin(), ids.end()};
}

}  // namespace foveal
