// The search for the layers that fp16 does not serve. docs/precision.md describes it.

#include "backends/cuda/measure/measure.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cuda/measure/judge.h"
#include "backends/cuda/measure/remedies.h"
#include "backends/cuda/program.h"
#include "backends/cuda/rewrites/rewrites.h"
#include "core/convert.h"
#include "core/error.h"
#include "core/log.h"
#include "core/scope_exit.h"
#include "core/tolerances.h"
#include "graph/propagate.h"

namespace foveal::cuda {
namespace {

/// The runs that find where the error enters share this many operations. A count, unlike a time,
/// gives every build the same answer.
constexpr double kSearchOperations = 3e12;
constexpr double kLeastRuns = 16;
constexpr double kMostRuns = 96;
/// A model that needs help is brought to this share of the margin.
constexpr double kAim = 0.75;
/// A model whose worst sample is far over the margin, and far over its other samples, will be worse
/// still on some input that was not seen. Its aim is up to this many times lower.
constexpr double kMostCaution = 8;
constexpr double kFarOver = 1.3;

/// Plain fp32 kernels, which all models share. Fusing would only make more of them to compile.
Options options_for_probe(Options options) {
  options.precision = Precision::fp32;
  options.effort = Effort::quick;
  options.strict = false;
  options.keep_fp32.clear();
  const Optimizations enabled(options.disable);
  options.disable.clear();
  for (const std::string_view name : optimization_names()) {
    const bool helps = name == "concat-in-place" || name == "reuse-memory" || name == "cuda-graph";
    if (!helps || !enabled.has(name)) options.disable.emplace_back(name);
  }
  return options;
}

/// Moves that are judged together.
struct MoveGroup {
  std::span<const Move> moves;
  /// The Deviation::power of their sites alone.
  double power = 0;

  double cost() const {
    return std::accumulate(moves.begin(), moves.end(), 0.0,
                           [](double sum, const Move& move) { return sum + move.cost; });
  }
};

class Search {
 public:
  Search(Graph graph, const std::shared_ptr<ProgramResources>& resources, double margin)
      : graph_(std::move(graph)),
        resources_(resources),
        margin_(margin),
        probe_(graph_, plan_precision(graph_, resources->options()),
               resources->target().optimizations) {}

  std::vector<RaisedLayer> run(const MeasureRequest& request) {
    const std::size_t earlier = graph_.raised.size();
    raise(nested_layers(graph_));
    if (!probe_.sites.empty()) {
      run_references(request.samples);
      // Half of the range is left for inputs that were not seen.
      raise(layers_out_of_range(graph_, probe_, plan_with({}), peaks_,
                                margin_ < 1 ? kLargestHalf / 2 : kLargestHalf));
      if (margin_ < 1) raise(layers_with_coordinates(graph_, probe_, plan_with({}), peaks_));
      const bool is_repeatable = std::ranges::none_of(graph_.nodes, is_random);
      if (is_repeatable && !is_sound()) raise(search());
    }
    // A tuned plan has a few tensors of its own. But a NaN is reported as an overflow too, and no
    // precision mends one that fp32 has.
    const bool runs_in_fp32 = probe_.sites.empty() || (!samples_.empty() && !multiplies_nan_);
    if (graph_.raised.size() == earlier && !request.overflowed.empty() && runs_in_fp32) {
      raise(std::vector<RaisedLayer>{
          {request.overflowed, Remedy::fp32_results, RaisedLayer::Cause::overflow}});
    }
    return {graph_.raised.begin() + static_cast<std::ptrdiff_t>(earlier), graph_.raised.end()};
  }

 private:
  struct Sample {
    std::vector<Tensor> inputs;
    std::vector<Tensor> want;
    /// With nothing more raised.
    Deviation deviation;
  };

  void raise(std::span<const RaisedLayer> layers) {
    for (const RaisedLayer& layer : layers) {
      if (std::ranges::count(graph_.raised, layer) == 0) graph_.raised.push_back(layer);
    }
  }

  PrecisionPlan plan_with(std::span<const RaisedLayer> more) {
    const ScopeExit restore([this, count = graph_.raised.size()] { graph_.raised.resize(count); });
    raise(more);
    return plan_precision(graph_, resources_->options());
  }

  std::vector<Tensor> run_probe(std::vector<Tensor> inputs, std::span<const Rounding> roundings) {
    std::vector<std::int32_t> modes{0};
    for (const Rounding rounding : roundings) modes.push_back(static_cast<std::int32_t>(rounding));
    inputs.push_back(make_tensor(modes));
    ++runs_;
    return executor_->run({.inputs = inputs});
  }

  void run_references(std::span<const std::vector<Tensor>> samples) {
    const std::shared_ptr<TuningStore> store(resources_, &resources_->store());
    executor_ = CudaProgram::of_specialized(probe_.graph,
                                            std::make_shared<ProgramResources>(
                                                options_for_probe(resources_->options()),
                                                resources_->memory().shared_from_this(), store))
                    ->create_executor();
    peaks_.resize(probe_.sites.size());
    const std::vector exact(probe_.sites.size(), Rounding::none);
    for (const std::vector<Tensor>& inputs : samples) {
      try {
        std::vector<Tensor> want = run_probe(inputs, exact);
        if (judge(graph_, probe_, inputs, want, want, margin_).worst > 0) continue;
        samples_.push_back({inputs, std::move(want)});
      } catch (const NumericError& error) {
        log(LogLevel::debug, "a sample fails in fp32 too: {}", error.what());
        continue;
      }
      const auto peaks = samples_.back().want.back().values<const float>();
      for (std::size_t index = 0; index < peaks_.size(); ++index) {
        const Site& site = probe_.sites[index];
        for (const float peak : peaks.subspan(site.first_peak, site.peaks)) {
          peaks_[index] = std::max(peaks_[index], std::abs(peak));
          multiplies_nan_ |= std::signbit(peak) && site.kind != Site::Kind::result;
        }
      }
    }
  }

  Deviation deviation_on(const Sample& sample, std::span<const Rounding> roundings) {
    try {
      return judge(graph_, probe_, sample.inputs, run_probe(sample.inputs, roundings), sample.want,
                   margin_);
    } catch (const NumericError&) {
      return kBroken;
    } catch (const InvalidInput&) {
      return kBroken;  // Such as an index that rounding took out of range.
    }
  }

  /// It also puts the worst sample first.
  bool is_sound() {
    const std::vector<Rounding> roundings = probe_.roundings(plan_with({}));
    std::vector<double> shares;
    for (Sample& sample : samples_) {
      sample.deviation = deviation_on(sample, roundings);
      shares.push_back(sample.deviation.worst);
    }
    log(LogLevel::debug, "at {} sites, fp16 takes these shares of the tolerance: {:.2f}",
        roundings.size(), fmt::join(shares, " "));
    std::ranges::stable_sort(samples_, std::greater{},
                             [](const Sample& sample) { return sample.deviation.worst; });
    return samples_.empty() || samples_[0].deviation.worst <= margin_;
  }

  /// The largest Deviation::worst that a model which needs help may keep.
  double aim() const {
    const double worst = samples_[0].deviation.worst;
    const double median = samples_[samples_.size() / 2].deviation.worst;
    const double tail = std::min(worst / (kFarOver * margin_), median > 0 ? worst / median : 1);
    return margin_ * kAim / std::clamp(tail * tail, 1.0, kMostCaution);
  }

  bool suffices(std::span<const RaisedLayer> layers) {
    const std::vector<Rounding> roundings = probe_.roundings(plan_with(layers));
    return std::ranges::all_of(samples_, [&](const Sample& sample) {
      const double worst = deviation_on(sample, roundings).worst;
      log(LogLevel::debug, "with {} more remedies: {:.2f}", layers.size(), worst);
      return worst <= aim();
    });
  }

  /// Runs the worst sample with only these moves' sites rounding.
  MoveGroup weigh(std::span<const Move> moves, std::span<const Rounding> all) {
    std::vector roundings(all.size(), Rounding::none);
    for (const Move& move : moves) {
      for (const int site : move.sites)
        roundings[site] = move.is_last_resort ? Rounding::two_halves : all[site];
    }
    return {moves, deviation_on(samples_[0], roundings).power};
  }

  /// Starts with a group for each kind of move, and keeps halving the one with most at stake.
  std::vector<MoveGroup> find_sources(std::span<const Move> moves,
                                      std::span<const Rounding> roundings) {
    double operations = 1;
    for (const Node& node : probe_.graph.nodes) operations += operations_of(probe_.graph, node);
    const int last_run =
        runs_ + static_cast<int>(std::clamp(kSearchOperations / operations, kLeastRuns, kMostRuns));

    std::vector<MoveGroup> groups;
    while (!moves.empty()) {
      const auto count = std::ranges::count(moves, moves[0].kind(), &Move::kind);
      groups.push_back(weigh(moves.first(count), roundings));
      moves = moves.subspan(count);
    }
    // A group with less than this can stay as it is, whatever else is raised.
    const Deviation& whole = samples_[0].deviation;
    const double negligible = whole.power * std::pow(aim() / whole.worst, 2) / 16;
    const auto stake = [&](const MoveGroup& group) {
      const bool matters = group.moves.size() > 1 && group.power > negligible;
      return matters ? std::sqrt(group.power) * group.cost() : 0;
    };
    while (runs_ < last_run && !groups.empty()) {
      const auto largest = std::ranges::max_element(groups, {}, stake);
      if (stake(*largest) == 0) break;
      const std::span<const Move> both = largest->moves;
      *largest = weigh(both.first(both.size() / 2), roundings);
      groups.push_back(weigh(both.subspan(both.size() / 2), roundings));
    }
    return groups;
  }

  /// Takes groups in the order of their error for their cost, as few as will do.
  std::vector<RaisedLayer> search() {
    const PrecisionPlan plan = plan_with({});
    const std::vector<Move> moves =
        open_moves(graph_, probe_, plan, resources_->target().optimizations);
    std::vector<MoveGroup> groups = find_sources(moves, probe_.roundings(plan));
    std::ranges::stable_sort(groups, std::greater{},
                             [](const MoveGroup& group) { return group.power / group.cost(); });
    for (const MoveGroup& group : groups) {
      log(LogLevel::debug, "remedy {} for {} layers from {}: error {:.3g}, cost {:.3g}",
          static_cast<int>(group.moves[0].layer.remedy), group.moves.size(),
          group.moves[0].layer.name, std::sqrt(group.power), group.cost());
    }
    const auto layers_of = [&](std::size_t count) {
      std::vector<RaisedLayer> layers;
      for (const MoveGroup& group : std::span(groups).first(count)) {
        for (const Move& move : group.moves) layers.push_back(move.layer);
      }
      return layers;
    };
    std::size_t too_few = 0;
    std::size_t enough = groups.size();
    while (enough > too_few + 1) {
      const std::size_t count = (too_few + enough) / 2;
      (suffices(layers_of(count)) ? enough : too_few) = count;
    }
    log(LogLevel::debug, "{} of {} groups are enough, after {} runs", enough, groups.size(), runs_);
    return layers_of(enough);
  }

  Graph graph_;
  std::shared_ptr<ProgramResources> resources_;
  double margin_;
  Probe probe_;
  std::unique_ptr<Executor> executor_;
  std::vector<Sample> samples_;
  /// By site, over all samples.
  std::vector<float> peaks_;
  bool multiplies_nan_ = false;
  int runs_ = 0;
};

}  // namespace

std::vector<RaisedLayer> measure(Graph graph, const std::shared_ptr<ProgramResources>& resources,
                                 const MeasureRequest& request) {
  rewrite_for_shapes(graph, resources->options(), resources->target());
  std::vector<RaisedLayer> layers =
      Search(std::move(graph), resources, request.margin).run(request);
  resources->memory().trim();
  return layers;
}

}  // namespace foveal::cuda
