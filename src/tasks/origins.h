#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>

namespace foveal {

/// Where each of a recipe's values comes from, by its key as TOML spells it, such as "input.mean".
/// A value with no origin is only the family's usual one: it is assumed.
class Origins {
 public:
  /// The user's own file says so, or a recipe that the model or its engine file carries.
  void state(std::string key) { sources_[std::move(key)] = kStated; }
  /// Evidence says so. If the key is stated this gives false, and its value must be left alone.
  bool learn(std::string key, std::string source) {
    if (is_stated(key)) return false;
    sources_[std::move(key)] = std::move(source);
    return true;
  }

  bool is_stated(std::string_view key) const { return source_of(key) == kStated; }
  /// Such as "the graph" or "config.json". Empty for a value that is assumed.
  std::string source_of(std::string_view key) const {
    const auto found = sources_.find(key);
    return found != sources_.end() ? found->second : "";
  }

  void clear() { sources_.clear(); }

 private:
  static constexpr std::string_view kStated = "the recipe";

  std::map<std::string, std::string, std::less<>> sources_;
};

}  // namespace foveal
