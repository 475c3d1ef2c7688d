#include <algorithm>
#include <chrono>
#include <map>
#include <sstream>

#include "backends/cuda/plan/replay.h"
#include "backends/cuda/plan/trial.h"
#include "core/error.h"
#include "core/hash.h"
#include "core/log.h"
#include "core/parallel.h"

namespace foveal::cuda {
namespace {

/// A chain of foveal's own kernels overlaps its launches, and a cuDNN kernel in it ends that for
/// its neighbours too, which timing it alone does not show. cuDNN also cannot report an overflow.
constexpr double kCudnnHandicapMs = 0.0005;

/// The steps that share a tuning key, and their common answer.
struct Question {
  const Step* step = nullptr;
  std::string store_key;
  /// It is timed even if it has one candidate, to be compared with other questions.
  bool needs_time = false;
  std::string winner;
  double milliseconds = 0;
  std::shared_ptr<const CudnnPlan> cudnn;
  std::vector<Step> reference;
  std::vector<Trial> trials;
};

/// Null if there is none.
const Candidate* candidate_named(const Choice& choice, const std::string& name) {
  const auto found = std::ranges::find(choice.candidates, name, &Candidate::name);
  if (found != choice.candidates.end()) return &*found;
  return name == choice.reference.name ? &choice.reference : nullptr;
}

class Tuner {
 public:
  explicit Tuner(const std::shared_ptr<Toolbox>& tools)
      : tools_(tools), thorough_(tools->options().effort == Effort::thorough) {}

  void tune(Plan& plan) {
    for (const Step& step : plan.steps) {
      if (step.choice) ask(step, !step.apart.empty());
      for (const Step& part : step.apart) ask(part, true);
    }
    std::vector<Question*> open;
    open.reserve(questions_.size());
    for (auto& entry : questions_) open.push_back(&entry.second);
    parallel_for(open.size(), [&](std::size_t index) { recall(*open[index]); });
    std::erase_if(open, [](const Question* question) { return !question->winner.empty(); });
    if (!open.empty()) answer(open);

    settle(plan, [this](const Step& step) { return fastest_steps(step); });
    plan.tuned = true;
    // While the trials still hold the winners' code and weights.
    std::vector<Step*> steps;
    steps.reserve(plan.steps.size());
    for (Step& step : plan.steps) steps.push_back(&step);
    load_steps(steps, *tools_, true, false);
  }

 private:
  void ask(const Step& step, bool needs_time) {
    const Choice& choice = choice_of(step);
    questions_.try_emplace(choice.key, Question{&step, store_key(choice)})
        .first->second.needs_time |= needs_time;
  }

  std::vector<Step> fastest_steps(const Step& step) const {
    const Question& question = questions_.at(choice_of(step).key);
    double apart = 0;
    for (const Step& part : step.apart) apart += questions_.at(choice_of(part).key).milliseconds;
    if (!step.apart.empty() && apart <= question.milliseconds) {
      std::vector<Step> steps;
      for (const Step& part : step.apart)
        std::ranges::move(fastest_steps(part), std::back_inserter(steps));
      return steps;
    }
    const Candidate* winner = candidate_named(choice_of(step), question.winner);
    if (winner == nullptr) fail<Error>("step \"{}\" has no kernel {}", step.name, question.winner);
    return steps_for(step, *winner, question.cudnn);
  }

  std::size_t workspace_limit() const {
    return tools_->options().workspace_limit.value_or(std::size_t{256} << 20);
  }

  std::string store_key(const Choice& choice) const {
    std::string text = fmt::format("{} {} {}", choice.key, thorough_, workspace_limit());
    for (const Candidate& candidate : choice.candidates) text += candidate.name;
    return "winner-" + content_hash(text);
  }

  /// A stored answer is a line with the winner's time and name, and then its cuDNN plan.
  void recall(Question& question) const {
    const Choice& choice = choice_of(*question.step);
    if (choice.candidates.size() == 1 && !question.needs_time)
      question.winner = choice.candidates[0].name;
    const std::optional<std::string> stored = tools_->store().find(question.store_key);
    if (!stored) return;
    std::istringstream text(*stored);
    text.imbue(std::locale::classic());
    std::string name;
    if (!std::getline(text >> question.milliseconds >> std::ws, name)) return;
    const Candidate* candidate = candidate_named(choice, name);
    if (candidate == nullptr) return;
    try {
      if (candidate->cudnn) {
        question.cudnn =
            restore_cudnn_plan(tools_->gpu(), *candidate->cudnn,
                               stored->substr(stored->find('\n') + 1), !tools_->options().frozen);
      }
      question.winner = name;
    } catch (const DeviceError& error) {
      log(LogLevel::debug, "{} is tuned again: {}", question.step->name, error.what());
    }
  }

  void gather_trials(Question& question, bool has_cudnn) const {
    const Step& step = *question.step;
    const Choice& choice = choice_of(step);
    question.reference = steps_for(step, choice.reference, nullptr);
    for (std::size_t index = 0; index < choice.candidates.size(); ++index) {
      const Candidate& candidate = choice.candidates[index];
      if (!candidate.cudnn) {
        if (thorough_ || index < choice.shortlist)
          question.trials.push_back({steps_for(step, candidate, nullptr)});
      } else if (has_cudnn) {
        for (auto& plan : find_cudnn_plans(tools_->gpu(), *candidate.cudnn, thorough_ ? 8 : 2,
                                           workspace_limit())) {
          question.trials.push_back({steps_for(step, candidate, std::move(plan))});
        }
      }
    }
  }

  bool can_use_cudnn() const {
    if (!tools_->target().optimizations.has(Optimization::cudnn)) return false;
    try {
      borrow_cudnn(tools_->gpu());
      return true;
    } catch (const DeviceError& error) {
      log(LogLevel::info, "tuning without cuDNN: {}", error.what());
      return false;
    }
  }

  void answer(const std::vector<Question*>& open) {
    if (tools_->options().frozen) {
      fail<Unsupported>(
          "the engine is frozen, and layer \"{}\" was not tuned for this GPU, these shapes and "
          "this version of foveal; `foveal build` tunes it",
          open[0]->step->name);
    }
    const auto seconds = [start = std::chrono::steady_clock::now()] {
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    };
    const bool has_cudnn = can_use_cudnn();
    parallel_for(open.size(), [&](std::size_t index) { gather_trials(*open[index], has_cudnn); });
    log(LogLevel::debug, "cuDNN plans are ready after {:.1f} s", seconds());
    std::vector<Step*> references;
    std::vector<Step*> candidates;
    for (Question* question : open) {
      for (Step& step : question->reference) references.push_back(&step);
      for (Trial& trial : question->trials) {
        for (Step& step : trial.steps) candidates.push_back(&step);
      }
    }
    load_steps(references, *tools_, false, true);
    load_steps(candidates, *tools_, true, true);

    log(LogLevel::debug, "{} candidates are ready after {:.1f} s", candidates.size(), seconds());
    const std::shared_ptr<void> turn = tools_->store().take_turn_to_time();
    Queue queue(tools_);
    const Queue::Session session(queue);
    std::size_t done = 0;
    for (Question* question : open) {
      with_context(question->step->name, [&] { time(queue, *question); });
      if (const auto& progress = tools_->options().progress)
        progress("timing", ++done, open.size());
    }
  }

  void time(Queue& queue, Question& question) const {
    const Choice& choice = choice_of(*question.step);
    log(LogLevel::debug, "{}: trying {} kernels, {} of them from cuDNN, for {}",
        question.step->name, question.trials.size(),
        std::ranges::count_if(question.trials,
                              [](const Trial& trial) { return trial.steps[0].cudnn.has_value(); }),
        choice.key);
    run_trials(queue, choice.result, question.reference, question.trials);
    const auto cost = [](const Trial& trial) {
      return trial.milliseconds.value_or(1e30) + (trial.steps[0].cudnn ? kCudnnHandicapMs : 0);
    };
    const Trial& best = *std::ranges::min_element(question.trials, {}, cost);
    // None may agree where the epilogue has steps, such as Sign, that magnify any rounding.
    const Step& first = (best.milliseconds ? best.steps : question.reference).front();
    question.winner = first.variant;
    question.cudnn = first.cudnn ? first.cudnn->plan : nullptr;
    question.milliseconds = cost(best);
    tools_->store().put(question.store_key,
                        fmt::format("{} {}\n{}", question.milliseconds, question.winner,
                                    question.cudnn ? question.cudnn->save() : ""));
  }

  std::shared_ptr<Toolbox> tools_;
  bool thorough_;
  std::map<std::string, Question> questions_;
};

}  // namespace

void tune(Plan& plan, const std::shared_ptr<Toolbox>& tools) {
  Tuner(tools).tune(plan);
  tune_handovers(plan, tools);
  // The losers' weights and the test beds.
  tools->memory().trim();
}

}  // namespace foveal::cuda
