#include "formats/yaml.h"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>

#include <nlohmann/json.hpp>
#include <string>

#include "core/error.h"
#include "core/limits.h"
#include "core/text.h"

namespace foveal {
namespace {

// yaml-cpp takes some hundred bytes of memory for a value, however short its spelling.
constexpr std::size_t kYamlBytes = std::size_t{4} << 20;

/// yaml-cpp 0.8 turns the escapes \N and \_ (PyYAML's no-break space) into Latin-1 bytes.
std::string text_of(const YAML::Node& scalar) {
  std::string text;
  for (std::string_view rest = scalar.Scalar(); !rest.empty();) {
    const std::size_t valid = utf8_prefix_size(rest);
    const std::string_view stray = rest.substr(valid, 1);
    text += rest.substr(0, valid);
    text += stray == "\x85" ? "\u0085" : stray == "\xA0" ? "\u00A0" : stray;
    rest.remove_prefix(valid + stray.size());
  }
  return text;
}

/// Aliases let a short text stand for a huge or endless value, which `bytes_left` stops.
Json yaml_to_json(const YAML::Node& node, int depth, std::size_t& bytes_left) {
  if (depth > kDeepestValue) fail("values are nested more than {} deep", kDeepestValue);
  const std::size_t bytes = 8 + node.Scalar().size();
  if (bytes > bytes_left) fail("the YAML holds too many values");
  bytes_left -= bytes;
  if (node.IsScalar()) return text_of(node);
  if (!node.IsSequence() && !node.IsMap()) return nullptr;

  Json result = node.IsMap() ? Json::object() : Json::array();
  for (const auto& item : node) {
    if (node.IsSequence()) {
      result.push_back(yaml_to_json(item, depth + 1, bytes_left));
      continue;
    }
    const Json key = yaml_to_json(item.first, depth + 1, bytes_left);
    const std::string name = scalar_text(key).value_or("");
    if (result.contains(name)) {
      fail("line {}: the key \"{}\" is repeated", item.first.Mark().line + 1, printable(name));
    }
    result[name] = yaml_to_json(item.second, depth + 1, bytes_left);
  }
  return result;
}

/// Moves the string that `text` starts with to `yaml`, in double quotes. Between those, YAML has
/// every escape that Python's repr() writes.
void move_string(std::string_view& text, std::string& yaml) {
  const char quote = text[0];
  yaml += '"';
  std::size_t at = 1;
  for (; at < text.size(); ++at) {
    if (text[at] == '\\' && at + 1 < text.size()) {
      if (text[++at] != '\'') yaml += '\\';
    } else if (quote == '\'' && text.substr(at, 2) == "''") {
      ++at;
    } else if (text[at] == quote) {
      break;
    } else if (text[at] == '"') {
      yaml += '\\';
    }
    yaml += text[at];
  }
  if (at == text.size()) fail("expected a closing quote");
  yaml += '"';
  text.remove_prefix(at + 1);
}

/// A Python literal differs from YAML's flow style in its single quotes and its tuples.
std::string as_flow_style(std::string_view text) {
  std::string yaml;
  bool value_starts = true;
  int open_tuples = 0;
  while (!text.empty()) {
    char next = text[0];
    if (value_starts && (next == '\'' || next == '"')) {
      yaml += ' ';  // YAML needs one after a colon.
      move_string(text, yaml);
      value_starts = false;
      continue;
    }
    if (next == '(' && value_starts) {
      next = '[';
      ++open_tuples;
    } else if (next == ')' && open_tuples > 0) {
      next = ']';
      --open_tuples;
    }
    if (next != ' ' && next != '\t' && next != '\n') {
      value_starts = std::string_view("[{,:").find(next) != std::string_view::npos;
    }
    yaml += next;
    text.remove_prefix(1);
  }
  return yaml;
}

}  // namespace

Json parse_yaml(std::string_view text) {
  if (text.size() > kYamlBytes) {
    fail("{} bytes of YAML are past the limit of {} MiB", text.size(), kYamlBytes >> 20);
  }
  try {
    std::size_t bytes_left = limits::kMetadataBytes;
    // yaml-cpp takes a quote that is still open at the end of a line as closed by the file's end.
    const std::string_view body = text.substr(0, text.find_last_not_of(" \t\n") + 1);
    return yaml_to_json(YAML::Load(std::string(body)), 0, bytes_left);
  } catch (const YAML::DeepRecursion&) {
    fail("values are nested more than {} deep", kDeepestValue);
  } catch (const YAML::Exception& error) {
    fail("line {} is not valid YAML: {}", error.mark.line + 1, printable(error.msg));
  }
}

Json parse_literal(std::string_view text) {
  // YAML lacks JSON's surrogate pairs.
  return Json::accept(text) ? parse_json(text) : parse_yaml(as_flow_style(text));
}

}  // namespace foveal
