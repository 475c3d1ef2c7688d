#include "foveal/engine.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/convert.h"
#include "engine/batching.h"
#include "engine/state.h"
#include "engine/tuning_cache.h"
#include "formats/engine_file.h"
#include "foveal/unstable/syntax.h"
#include "graph/onnx_io.h"
#include "support.h"

namespace foveal::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

std::vector<fs::path> files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files.push_back(entry.path());
  }
  return files;
}

TEST(Passes, CoverAnyRowsWithLittlePadding) {
  EXPECT_THAT(tuned_sizes(1, 1, 32), ElementsAre(1, 8, 32));
  for (std::int64_t largest = 1; largest <= 130; ++largest) {
    const auto sizes = tuned_sizes(1, 1, largest);
    for (std::int64_t rows = 1; rows <= 300; ++rows) {
      const auto passes = plan_passes(rows, sizes, true);
      const std::int64_t total = std::reduce(passes.begin(), passes.end());
      ASSERT_TRUE(total >= rows && total - passes.back() < rows && total < 4 * rows)
          << rows << " rows, at most " << largest;
      for (const std::int64_t size : passes) ASSERT_TRUE(std::ranges::binary_search(sizes, size));
    }
  }
}

TEST(Syntax, ShapesAndSizes) {
  const std::map<std::string, Shape> shapes{{"a", {1, 3}}, {"b:0", {4}}, {"c,d", {}}};
  EXPECT_EQ(parse_shapes("a:1x3,'b:0':4,'c,d':scalar"), shapes);
  EXPECT_EQ(parse_shapes(shapes_text(shapes)), shapes);
  EXPECT_THAT([] { parse_shapes("a:1,a:2"); }, Fails("two shapes"));
  EXPECT_EQ(parse_bytes("512"), 512U << 20);
  EXPECT_EQ(parse_bytes("1.5GiB"), 3U << 29);
  EXPECT_THAT([] { parse_bytes("99999999T"); }, Fails("too large"));
}

TEST(TuningCache, KeepsEntriesByFingerprintAndRefusesDamagedOnes) {
  const TemporaryFolder folder;
  const auto find = [&](const char* gpu) {
    return TuningCache(folder.path(), gpu, {}).find("key");
  };
  TuningCache(folder.path(), "gpu", {}).put("key", "value");
  EXPECT_EQ(find("gpu"), "value");
  EXPECT_EQ(find("another gpu"), std::nullopt);

  const fs::path entry = files_in(folder.path()).at(0);
  const std::string whole = read_file(entry, 1000);
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, at)}) {
      write_file(entry, damaged, false);
      EXPECT_EQ(find("gpu"), std::nullopt);
    }
  }
}

TEST(TuningCache, StaysUnderItsLimitByDroppingTheOldest) {
  const TemporaryFolder folder;
  fs::create_directory(folder / "tuning");
  write_file(folder / "tuning/notes.txt", "not foveal's", false);
  ASSERT_EQ(setenv("FOVEAL_CACHE_SIZE", "1M", 1), 0);
  TuningCache cache(folder.path(), "gpu", {});
  ASSERT_EQ(unsetenv("FOVEAL_CACHE_SIZE"), 0);
  for (int i = 0; i < 100; ++i) {
    cache.put(std::to_string(i), std::string(40000, 'x'));
    std::size_t bytes = 0;
    for (const fs::path& file : files_in(folder.path())) {
      bytes += fs::file_size(file);
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::seconds(1));
    }
    ASSERT_LE(bytes, 1U << 20);
  }
  TuningCache later(folder.path(), "gpu", {});
  EXPECT_TRUE(later.find("80") && !later.find("60"));
  EXPECT_TRUE(fs::exists(folder / "tuning/notes.txt"));
  EXPECT_EQ(cache.entries().size(), 100U);
}

/// y = -x, for [N,4].
class Negation : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override {
    Graph graph;
    graph.inputs = {graph.add_value({"x", DType::f32, Shape{-1, 4}, {"N", ""}})};
    graph.outputs = {graph.add_value({"y", DType::f32, Shape{-1, 4}, {"N", ""}})};
    graph.nodes.push_back({"Neg", "", 17, "neg", graph.inputs, graph.outputs});
    write_file(model, export_onnx(graph), false);
    try {
      copy_to(zeros(DType::f32, {1}), GetParam());
    } catch (const DeviceError& error) {
      GTEST_SKIP() << error.what();
    }
  }

  static void expect_negated(const Tensor& x, const Tensor& y) {
    std::vector<float> want = to_vector<float>(x);
    for (float& value : want) value = -value;
    EXPECT_EQ(to_vector<float>(copy_to(y, Device::cpu())), want);
  }

  TemporaryFolder folder;
  std::string model = folder / "negation.onnx";
  Options options{.device = GetParam(),
                  .precision = Precision::fp32,
                  .effort = Effort::quick,
                  .max_batch = 4,
                  .cache_dir = folder.path()};
};

TEST_P(Negation, TheOutputAllocatorIsAskedOnceForAllRows) {
  const Engine engine(model, options);
  for (const Device place : {Device::cpu(), GetParam()}) {
    for (const std::int64_t rows : {0, 3, 4, 11}) {
      std::vector<Tensor> given;
      RunOptions run;
      run.allocate_output = [&](const std::string& name, DType dtype, const Shape& shape) {
        EXPECT_EQ(name, "y");
        return given.emplace_back(copy_to(zeros(dtype, shape), place));
      };
      const Tensor x = sample_input(DType::f32, {rows, 4});
      const Tensor y = engine.run({{"x", x}}, run).at("y");
      ASSERT_EQ(given.size(), 1U);
      EXPECT_EQ(y.data(), given[0].data());
      expect_negated(x, given[0]);
    }
  }
  RunOptions wrong;
  wrong.allocate_output = [](const std::string&, DType dtype, const Shape&) {
    return zeros(dtype, {1});
  };
  EXPECT_THAT(([&] { engine.run({{"x", zeros(DType::f32, {4, 4})}}, wrong); }),
              Fails("its allocator gave float32 [1]"));
}

TEST_P(Negation, TuningForOtherGpusSurvivesASaveAndItsDamageIsNotFatal) {
  const fs::path path = folder / "negation.foveal";
  ModelFile file = read_model_file(model);
  file.tunings["a GPU of the future"] = {{"key", "value"}};
  write_engine_file(path, file);
  Engine(path, options).save(path);
  EXPECT_EQ(read_model_file(path).tunings, file.tunings);

  std::string bytes = read_file(path, 1 << 20);
  bytes.back() ^= 1;
  write_file(path, bytes, false);
  const Tensor x = sample_input(DType::f32, {2, 4});
  expect_negated(x, Engine(path, options).run({{"x", x}}).at("y"));
  EXPECT_TRUE(read_model_file(path).tunings.empty());
}

INSTANTIATE_TEST_SUITE_P(Devices, Negation, testing::Values(Device::cpu(), Device::cuda()),
                         [](const auto& test) { return test.param.is_cuda() ? "cuda" : "cpu"; });

/// Never reuses a block, so it need not mind streams.
class CountingAllocator : public DeviceAllocator {
 public:
  void* allocate(std::size_t bytes, Stream /*stream*/) override {
    if (exhausted) return nullptr;
    const Tensor host = zeros(DType::u8, {static_cast<std::int64_t>(bytes)});
    void* pointer = blocks.emplace_back(copy_to(host, Device::cuda())).data();
    live[pointer] = bytes;
    return pointer;
  }

  void deallocate(void* pointer, std::size_t bytes, Stream /*stream*/) noexcept override {
    EXPECT_EQ(live[pointer], bytes);
    live.erase(pointer);
  }

  std::vector<Tensor> blocks;
  std::map<void*, std::size_t> live;
  bool exhausted = false;
};

using NegationOnGpu = Negation;

TEST_P(NegationOnGpu, ASteadyRunAllocatesNothingAndEveryBlockIsReturned) {
  const auto allocator = std::make_shared<CountingAllocator>();
  {
    Options own = options;
    own.allocator = allocator;
    const Engine engine(model, own);
    for (const std::int64_t rows : {4, 7}) {
      const Tensor x = sample_input(DType::f32, {rows, 4});
      const TensorMap resident{{"x", copy_to(x, GetParam())}};
      const auto run_both_ways = [&] {
        expect_negated(x, engine.run({{"x", x}}).at("y"));
        const Tensor y = engine.run(resident, {.stream = Stream{}}).at("y");
        engine.synchronize();
        expect_negated(x, y);
      };
      for (int i = 0; i < 3; ++i) run_both_ways();
      const std::size_t blocks = allocator->blocks.size();
      for (int i = 0; i < 20; ++i) run_both_ways();
      EXPECT_EQ(allocator->blocks.size(), blocks);
      EXPECT_EQ(engine.memory_usage().allocations, blocks);
    }
    EXPECT_FALSE(allocator->live.empty());
  }
  EXPECT_TRUE(allocator->live.empty());
}

TEST_P(NegationOnGpu, AnExhaustedAllocatorFailsOnlyThatRun) {
  const auto allocator = std::make_shared<CountingAllocator>();
  options.allocator = allocator;
  const Engine engine(model, options);
  const Tensor x = sample_input(DType::f32, {4, 4});
  allocator->exhausted = true;
  EXPECT_THAT(([&] { engine.run({{"x", x}}); }), Fails<DeviceError>("memory"));
  allocator->exhausted = false;
  expect_negated(x, engine.run({{"x", x}}).at("y"));
}

INSTANTIATE_TEST_SUITE_P(Devices, NegationOnGpu, testing::Values(Device::cuda()),
                         [](const auto&) { return "cuda"; });

}  // namespace
}  // namespace foveal::test
