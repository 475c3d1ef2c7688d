#include <cmath>
#include <limits>

#include "core/convert.h"
#include "core/optimizations.h"
#include "core/parallel.h"
#include "support.h"

namespace foveal::test {
namespace {

using testing::ElementsAre;

TEST(Convert, EveryHalfSurvivesARoundTrip) {
  Tensor halves(DType::f16, {65536});
  auto* bits = static_cast<std::uint16_t*>(halves.data());
  for (int i = 0; i < 65536; ++i) bits[i] = i;
  const Tensor floats = convert(halves, DType::f32);
  const Tensor again = convert(floats, DType::f16);
  for (int i = 0; i < 65536; ++i) {
    if (std::isnan(floats.values<float>()[i])) continue;
    ASSERT_EQ(static_cast<std::uint16_t*>(again.data())[i], i);
  }
}

TEST(Convert, HalvesRoundToEvenAndOverflowToInfinity) {
  const Tensor halves =
      convert(make_tensor<float>({2049, 2051, 65519, 65520, 0x1p-24F}), DType::f16);
  EXPECT_THAT(to_vector<float>(halves),
              ElementsAre(2048, 2052, 65504, std::numeric_limits<float>::infinity(), 0x1p-24F));
}

TEST(Tensor, RowsShareMemory) {
  const Tensor rows = make_tensor<int>({1, 2, 3, 4, 5, 6}, {3, 2}).rows(1, 3);
  EXPECT_THAT(rows.shape(), ElementsAre(2, 2));
  EXPECT_THAT(to_vector<int>(rows), ElementsAre(3, 4, 5, 6));
}

TEST(Tensor, RefusesAbsurdShapesAndWrongTypes) {
  EXPECT_THAT([] { Tensor(DType::f32, {1 << 30, 1 << 30}); }, Fails("past the limit"));
  EXPECT_THAT([] { Tensor(DType::f32, {-1}); }, Fails("negative"));
  EXPECT_THAT([] { Tensor(DType::f32, {1}).values<int>(); }, Fails("holds float32, not int32"));
}

TEST(Device, ParsesItsOwnNames) {
  EXPECT_EQ(Device::parse("cuda:3").str(), "cuda:3");
  EXPECT_THAT([] { Device::parse("cuda:-1"); }, Fails("unknown device"));
}

TEST(File, AnUncommittedWriteLeavesTheOldFileAndNothingElse) {
  const TemporaryFolder folder;
  write_file(folder / "a", "old");
  AtomicFile(folder / "a").write("new");
  EXPECT_EQ(read_file(folder / "a", 3), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
  EXPECT_THAT([&] { read_file(folder / "a", 2); }, Fails("past the limit"));
  EXPECT_THAT([&] { read_file(folder / "b", 2); }, Fails<IoError>("b: cannot open"));
}

TEST(Optimizations, NamesMatchTheirSwitches) {
  const Optimizations enabled({"early-launch"});
  EXPECT_FALSE(enabled.has(Optimization::early_launch));
  EXPECT_TRUE(enabled.has(Optimization::overlap));
  EXPECT_THAT([] { Optimizations({"nothing"}); }, Fails("unknown optimization"));
}

TEST(Parallel, RethrowsAFailure) {
  EXPECT_THAT(
      [] {
        parallel_for(9, [](std::size_t i) {
          if (i == 5) fail("five");
        });
      },
      Fails("five"));
}

}  // namespace
}  // namespace foveal::test
