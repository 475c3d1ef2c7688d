#include "tasks/metadata.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/text.h"
#include "formats/yaml.h"
#include "foveal/unstable/syntax.h"

namespace foveal {
namespace {

/// `read` of the key's value, unless that is absent or None.
template <class Read>
auto read_metadata(const Metadata& metadata, const std::string& key, Read read) {
  using Result = decltype(read(Json()));
  const auto found = metadata.find(key);
  if (found == metadata.end()) return Result();
  return with_context(fmt::format("metadata \"{}\"", key), [&] {
    const Json value = parse_literal(found->second);
    return value.is_null() || value == "None" ? Result() : read(value);
  });
}

bool is_true(const Json& value) {
  const std::string text = ascii_lower(scalar_text(value).value_or(""));
  return text == "true" || text == "1";
}

}  // namespace

Labels metadata_labels(const Metadata& metadata) {
  return read_metadata(metadata, "names", labels_in);
}

std::vector<double> metadata_numbers(const Metadata& metadata, const std::string& key) {
  return read_metadata(metadata, key, [](const Json& value) {
    std::vector<double> numbers;
    // A lone number iterates as a list of one.
    for (const Json& item : value) {
      numbers.push_back(parse_number<double>(scalar_text(item).value_or("")));
    }
    return numbers;
  });
}

bool declares_end_to_end(const Metadata& metadata) {
  const auto has_nms = [](const Json& args) {
    return args.contains("nms") && is_true(args["nms"]);
  };
  return read_metadata(metadata, "end2end", is_true) || read_metadata(metadata, "args", has_nms);
}

}  // namespace foveal
