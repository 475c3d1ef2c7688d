#include "tasks/reading/reading.h"

#include <chrono>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "engine/tuning_cache.h"
#include "foveal/version.h"
#include "graph/digest.h"
#include "tasks/reading/readers.h"

namespace foveal::reading {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Fact, value, source)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reading, recipe, refusal, task_source, facts, open, unread)

namespace {

/// Of each weight, for the cache's key. Training changes all of a layer, and a grid's anchors are
/// smaller than this.
constexpr std::size_t kHashedBytes = std::size_t{128} << 10;

/// Raise it when a model would be read otherwise, so that builds of one version share no stale
/// entry.
constexpr int kRulesRevision = 4;

Reading examine(Evidence& evidence) {
  const std::string& asked = evidence.request().task;
  const std::string stated = evidence.statements().task;
  const bool may_detect = stated != "classify" && stated != "semantic" && stated != "depth";
  std::optional<Reading> detector = may_detect ? read_detector(evidence) : std::nullopt;
  if (detector && (asked.empty() || asked == "detect")) return *std::move(detector);

  Reading other = read_other_task(evidence);
  if (asked != "detect" && (!other.recipe.empty() || !other.refusal.empty())) return other;
  std::string advice =
      "if this is one, describe it in a TOML file and give that as the recipe (--recipe)";
  if (!other.recipe.empty()) {
    advice = fmt::format("its task is {}, which `foveal predict` and Predictor run",
                         builtin_recipe(other.recipe).task);
  }
  return {.refusal = fmt::format("the outputs {} are not those of any {} that foveal can read; {}",
                                 evidence.text(), asked.empty() ? "model" : "detector", advice)};
}

}  // namespace

void Reading::set(const std::string& key, std::string value, std::string source) {
  facts[key] = {std::move(value), std::move(source)};
}

void Reading::set_text(const std::string& key, std::string_view value, std::string source) {
  set(key, toml_string(value), std::move(source));
}

Reading read_model(const Model& model, const Request& request) {
  const auto start = std::chrono::steady_clock::now();
  const auto report = [&](std::string_view how) {
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    log(LogLevel::debug, "{}: read {} in {:.4f} s", model.name(), how, time.count());
  };
  const Statements statements(model, request);
  const std::string key = fmt::format("{} {} {} {} {:?} {:?} {}", version(), kRulesRevision,
                                      digest_of(model.graph(), kHashedBytes), statements.text(),
                                      request.task, request.output, request.may_probe);
  TuningCache cache(model.options().cache_dir, "readings", {});
  if (const std::optional<std::string> saved = cache.find(key)) {
    try {
      auto reading = Json::from_cbor(*saved).get<Reading>();
      report("from the cache");
      return reading;
    } catch (const Json::exception& error) {
      log(LogLevel::debug, "rebuilding a cache entry: {}", error.what());
    }
  }

  Evidence evidence(model, request, statements);
  Reading reading = examine(evidence);
  // A run may fail for want of memory or of ONNX Runtime, which is no fact about the model.
  if (evidence.probe_error().empty()) {
    std::string bytes;
    Json::to_cbor(Json(reading), bytes);
    cache.put(key, bytes);
  } else if (reading.recipe.empty() || !reading.open.empty()) {
    log(LogLevel::warning, "{}: the probe picture did not run: {}", model.name(),
        evidence.probe_error());
  }
  report(evidence.has_probed() ? "from the graph and a probe" : "from the graph");
  return reading;
}

}  // namespace foveal::reading
