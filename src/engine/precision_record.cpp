#include "engine/precision_record.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "formats/json.h"
#include "foveal/version.h"

namespace foveal {

// A name that this version does not know gives the first of each list.
// NOLINTBEGIN
NLOHMANN_JSON_SERIALIZE_ENUM(Remedy, {{Remedy::fp32_results, "fp32_results"},
                                      {Remedy::fp32_inputs, "fp32_inputs"},
                                      {Remedy::fp32_storage, "fp32_storage"},
                                      {Remedy::split_factors, "split_factors"},
                                      {Remedy::split_weights, "split_weights"}})
NLOHMANN_JSON_SERIALIZE_ENUM(RaisedLayer::Cause, {{RaisedLayer::Cause::rounding, "rounding"},
                                                  {RaisedLayer::Cause::range, "range"},
                                                  {RaisedLayer::Cause::coordinates, "coordinates"},
                                                  {RaisedLayer::Cause::nested, "nested"},
                                                  {RaisedLayer::Cause::overflow, "overflow"}})
// NOLINTEND
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RaisedLayer, name, remedy, cause)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(InputKind, scales, is_natural)

std::string PrecisionRecord::text() const {
  if (raised.empty() && !is_measured()) return {};
  return json_text({{"foveal", version()}, {"raised", raised}, {"kinds", kinds}, {"tasks", tasks}});
}

PrecisionRecord PrecisionRecord::parse(std::string_view text) {
  PrecisionRecord record;
  if (text.empty()) return record;
  try {
    const Json json = parse_json(text);
    json.at("raised").get_to(record.raised);
    if (json.at("foveal").get<std::string>() != version()) return record;
    json.at("kinds").get_to(record.kinds);
    json.at("tasks").get_to(record.tasks);
  } catch (const Json::exception& error) {
    fail("the record of the measured precision is invalid: {}", error.what());
  }
  return record;
}

}  // namespace foveal
