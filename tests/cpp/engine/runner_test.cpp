// The rule for padding and tuning on a GPU, seen through a back end that only takes notes.
#include "engine/runner.h"

#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/graphs.h"

namespace foveal::test {
namespace {

using Shapes = std::vector<Shape>;

class NotingProgram final : public Program {
 public:
  explicit NotingProgram(Graph graph)
      : on_cpu_(cpu::make_backend({})->compile(std::move(graph), nullptr)) {}

  void prepare(std::span<const Shape> input_shapes) override {
    on_cpu_->prepare(input_shapes);
    if (input_shapes[0][1] == kRefusedWidth) fail("that is too wide");
    tuned.push_back(input_shapes[0]);
  }
  PlanReport describe(std::span<const Shape> /*input_shapes*/) override { return {}; }
  std::unique_ptr<Executor> create_executor() override {
    ++executors;
    return on_cpu_->create_executor();
  }

  static constexpr std::int64_t kRefusedWidth = 99;
  Shapes tuned;
  int executors = 0;

 private:
  std::shared_ptr<Program> on_cpu_;
};

class NotingBackend final : public Backend {
 public:
  Device device() const override { return Device::cuda(); }
  std::string device_name() const override { return "notes"; }
  std::string fingerprint() const override { return "notes"; }
  bool wants_simplified_graph() const override { return false; }
  MemoryUsage memory_usage() const override { return {}; }
  void trim_memory() override {}
  std::shared_ptr<Program> compile(Graph graph, std::shared_ptr<TuningStore> /*store*/) override {
    return program = std::make_shared<NotingProgram>(std::move(graph));
  }

  std::shared_ptr<NotingProgram> program;
};

class RunnerOnGpu : public testing::Test {
 protected:
  /// Each call stands for a new process with the same cache.
  std::unique_ptr<Runner> open(Batching batching) {
    const auto shared = std::make_shared<ModelProgram::Shared>();
    shared->options.device = Device::cuda();
    shared->backend = backend;
    shared->cache = std::make_shared<TuningCache>(folder.path(), "notes", Tuning());
    const Graph graph = parse_graph("(float[N,W] x) => (float[N,W] y) { y = Identity(x) }");
    return std::make_unique<Runner>(std::make_shared<ModelProgram>(shared, graph), Device::cuda(),
                                    std::move(batching));
  }

  /// Both as a task runs and as an engine does.
  static void run_both_ways(Runner& runner, const Shape& shape) {
    const std::vector x{random_tensor(DType::f32, shape, 1)};
    expect_close(runner.run(*runner.acquire(), {.inputs = x}), x, 0);
    expect_close(runner.run({.inputs = x}, std::nullopt), x, 0);
  }

  TemporaryFolder folder;
  std::shared_ptr<NotingBackend> backend = std::make_shared<NotingBackend>();
};

TEST_F(RunnerOnGpu, TunesTheFirstValidRowAtAFewSizes) {
  const auto runner = open({.largest = 32});
  EXPECT_THAT(([&] { run_both_ways(*runner, {1, NotingProgram::kRefusedWidth}); }),
              Fails("too wide"));
  for (std::int64_t rows = 1; rows < 70; ++rows) {
    run_both_ways(*runner, {rows, 4});
    run_both_ways(*runner, {rows, 5});
  }
  EXPECT_EQ(backend->program->tuned, (Shapes{{1, 4}, {8, 4}, {32, 4}}));
  EXPECT_EQ(runner->route({{37, 4}}).passes, (Shape{32, 8}));
  EXPECT_EQ(runner->route({{37, 5}}).passes, (Shape{32, 5}));
  // The one that saw the failure, and the one that every later run shared.
  EXPECT_EQ(backend->program->executors, 2);
}

TEST_F(RunnerOnGpu, TunesTheGivenShapeAndWhatTheCacheHolds) {
  run_both_ways(*open({.fixed = 2}), {1, 6});
  const auto runner = open({.fixed = 2, .shapes = {{2, 4}}});
  for (const std::int64_t width : {5, 6, 4}) run_both_ways(*runner, {3, width});
  EXPECT_EQ(backend->program->tuned, (Shapes{{2, 6}, {2, 4}}));
}

}  // namespace
}  // namespace foveal::test
