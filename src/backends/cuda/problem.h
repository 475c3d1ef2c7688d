// What the tuner chooses among. A lowering states a Problem, each registered Family offers
// candidates for it, and the tuner checks and times them.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backends/cuda/precision.h"
#include "gpu/kernel.h"

namespace foveal::cuda {

class Lowering;
struct CudnnProblem;

/// One way to solve a problem: a cuDNN plan, if any, and then kernels.
struct Candidate {
  /// Tells it from the problem's other candidates, in any process.
  std::string name;
  std::vector<Kernel> kernels;
  std::shared_ptr<const CudnnProblem> cudnn;
  /// Effort::normal times it. Compiling a candidate takes far longer than anything else in a build.
  bool is_likely = true;
};

/// The candidates, of which only the first `count` stay likely.
std::vector<Candidate> with_likely(std::size_t count, std::vector<Candidate> candidates);

/// Something that several kernels can compute, such as a convolution.
class Problem {
 public:
  virtual ~Problem() = default;

  /// Equal for problems on which the same candidate is fastest.
  virtual std::string key() const = 0;
  virtual const View& result() const = 0;
  virtual double flops() const = 0;
  /// Slow and plain. A candidate whose result differs from this one's is never chosen, and where no
  /// family has a candidate it runs itself.
  virtual Candidate reference(Lowering& op) const = 0;
  /// It rounds to 8 bits, so two right kernels can differ by a whole step in a few results.
  virtual bool quantizes() const = 0;
  /// This and `next` as one problem, given that nothing else reads this one's result, or null.
  virtual std::shared_ptr<const Problem> joined_with(const Problem& /*next*/) const {
    return nullptr;
  }

  /// Set if it does not multiply as the PrecisionPlan says.
  std::optional<Explanation> explanation;
};

/// The view's part of a Problem::key(): what a kernel's speed depends on.
std::string key_of(const View& view);

/// A source of candidates for one kind of problem. It registers itself when the library loads:
/// `const Family kStems(0, stem_candidates);`.
class Family {
 public:
  /// `offer` returns its candidates likeliest first, or none if the problem does not suit it.
  /// Unless the target is specialized it returns at most one, which does not depend on the size of
  /// the image. Of two families, the one of lower `rank` is the likelier.
  template <class Kind>
  Family(int rank, std::vector<Candidate> (*offer)(Lowering&, const Kind&)) noexcept {
    add(rank, [offer](Lowering& op, const Problem& problem) {
      const auto* own = dynamic_cast<const Kind*>(&problem);
      return own != nullptr ? offer(op, *own) : std::vector<Candidate>{};
    });
  }

  using Offer = std::function<std::vector<Candidate>(Lowering&, const Problem&)>;

 private:
  static void add(int rank, Offer offer);
};

/// A problem that is still open, and the ways to solve it.
struct Choice {
  std::shared_ptr<const Problem> problem;
  /// Taken from each family in turn: the likely ones, the others, and then cuDNN's. The first uses
  /// no cuDNN, and is the one that runs where nothing is timed.
  std::vector<Candidate> candidates;
  /// Empty unless the target is specialized.
  Candidate reference;
  /// No family has a kernel of foveal's own, so the first candidate is the reference.
  bool is_plain = false;
};

/// Asks every family.
Choice choice_for(Lowering& op, std::shared_ptr<const Problem> problem);

}  // namespace foveal::cuda
