// Lowering, layout and the memory plan are pure functions, so they are tested without a GPU.

#include "backends/cuda/plan/plan.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "cuda/plans.h"

namespace foveal::cuda {
namespace {

using test::Network;

/// Each element's place in the buffer, in row-major order.
std::vector<std::int64_t> places_of(const View& view) {
  std::vector<std::int64_t> places(view.count(), view.offset);
  for (std::int64_t position = 0; position < view.count(); ++position) {
    std::int64_t rest = position;
    for (std::size_t axis = view.rank(); axis-- > 0; rest /= view.shape[axis]) {
      places[position] += rest % view.shape[axis] * view.strides[axis];
    }
  }
  return places;
}

View random_part(View view, std::mt19937& random) {
  for (int axis = 0; axis < static_cast<int>(view.rank()); ++axis) {
    if (random() % 2 == 0) continue;
    const std::int64_t start = random() % view.shape[axis];
    const std::int64_t step = random() % 4 == 0 ? -1 : 1;
    view = view.sliced(axis, start,
                       1 + random() % (step < 0 ? start + 1 : view.shape[axis] - start), step);
  }
  return view;
}

View random_whole(std::mt19937& random) {
  Order order = row_major(4);
  std::ranges::shuffle(order, random);
  Shape shape(4);
  for (std::int64_t& size : shape) size = 1 + random() % 4;
  return View::over(std::make_shared<Buffer>(), DType::f32, shape, order);
}

TEST(View, ReshapingKeepsEveryElementInPlace) {
  std::mt19937 random(1);
  int free = 0;
  for (int round = 0; round < 2000; ++round) {
    const View view = random_part(random_whole(random), random);
    Shape shape;
    for (std::int64_t left = view.count(); shape.size() < 4; left /= shape.back()) {
      shape.push_back(shape.size() == 3 ? left : std::gcd<std::int64_t>(left, 1 + random() % 12));
    }
    if (const std::optional<View> reshaped = view.reshaped(shape)) {
      ASSERT_EQ(places_of(*reshaped), places_of(view));
      ++free;
    }
  }
  EXPECT_GT(free, 500);
}

TEST(View, PartsThatShareAnElementOverlap) {
  std::mt19937 random(2);
  int apart = 0;
  for (int round = 0; round < 2000; ++round) {
    const View whole = random_whole(random);
    const View first = random_part(whole, random);
    const View second = random_part(whole, random);
    if (first.may_overlap(second)) continue;
    const std::vector<std::int64_t> places = places_of(first);
    ASSERT_EQ(std::ranges::find_first_of(places, places_of(second)), places.end());
    ++apart;
  }
  EXPECT_GT(apart, 200);
}

bool share_memory(const View& first, const View& second) {
  const Buffer& a = *first.buffer;
  const Buffer& b = *second.buffer;
  if (&a == &b) return first.may_overlap(second);
  return a.kind == Buffer::Kind::arena && b.kind == Buffer::Kind::arena &&
         a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
}

/// No two steps that may run at once touch the same memory, unless both only read it, and no step
/// writes over a buffer between two steps that use it.
void expect_no_hazard(const Plan& plan) {
  const auto count = static_cast<int>(plan.steps.size());
  std::vector<std::set<int>> before(count);
  std::vector<std::vector<View>> touched(count);
  std::map<const Buffer*, int> last_use;
  for (int step = 0; step < count; ++step) {
    for (const int earlier : plan.steps[step].after) {
      before[step].insert(earlier);
      before[step].insert(before[earlier].begin(), before[earlier].end());
    }
    touched[step] = plan.steps[step].reads();
    std::ranges::copy(plan.steps[step].writes(), std::back_inserter(touched[step]));
    std::erase_if(touched[step],
                  [](const View& view) { return view.buffer->kind == Buffer::Kind::constant; });
    for (const View& view : touched[step]) last_use[view.buffer.get()] = step;
  }
  for (int writer = 0; writer < count; ++writer) {
    for (const View& written : plan.steps[writer].writes()) {
      for (int other = 0; other < count; ++other) {
        for (const View& view : touched[other]) {
          if (!share_memory(written, view)) continue;
          const bool ordered =
              writer == other || before[writer].contains(other) || before[other].contains(writer);
          const bool clobbers = view.buffer != written.buffer && other <= writer &&
                                last_use[view.buffer.get()] >= writer;
          ASSERT_TRUE(ordered && !clobbers)
              << plan.steps[writer].name << " and " << plan.steps[other].name;
        }
      }
    }
  }
}

TEST(Plan, CorpusModelsStayOnTheGpuAndNoLiveBuffersOverlap) {
  FOVEAL_REQUIRE_CORPUS();
  for (const Network& network : std::vector<Network>{
           {"detect/yolox_nano", {1, 3, 416, 416}},
           {"detect/fastestdet", {1, 3, 352, 352}},
           {"detect/yolov5n_fp16", {32, 3, 640, 640}},
           {"detect/yolo26n_e2e_int8", {1, 3, 640, 640}},
           {"detect/yolov8n_int8", {1, 3, 640, 640}},
           {"reid/osnet_x0_25_msmt17", {5, 3, 256, 128}},
           {"face/yunet_n_dynamic", {2, 3, 96, 160}},
           {"face/mobilefacenet", {1, 3, 112, 112}},
           {"face/ultraface_mask_640", {1, 3, 480, 640}},
           {"face/scrfd_500m_kps", {1, 3, 640, 640}},
           {"face/pfld_106_lite", {1, 3, 112, 112}},
           {"face/face_quality", {1, 3, 112, 112}},
           {"face/ssrnet_age", {1, 3, 64, 64}},
       }) {
    SCOPED_TRACE(network.name);
    const Plan plan = network.planned({});
    EXPECT_THAT(plan.cpu_fallbacks, testing::IsEmpty());
    EXPECT_EQ(plan.eager_segment, nullptr);
    expect_no_hazard(plan);
  }
}

TEST(Plan, ALargeBatchRunsInPartsThatShareMemorySafely) {
  FOVEAL_REQUIRE_CORPUS();
  const Network scrfd{"face/scrfd_500m_kps", {32, 3, 640, 640}};
  const Plan plan = scrfd.planned({.memory_limit = 256 << 20}, true);
  EXPECT_LT(plan.arena_bytes * 2, scrfd.planned({}, true).arena_bytes);
  expect_no_hazard(plan);
}

TEST(Plan, ConcatsVanishBranchesOverlapAndMemoryIsReused) {
  FOVEAL_REQUIRE_CORPUS();
  const Network yolo{"detect/yolov8n_int8", {1, 3, 640, 640}};
  const auto concats = [](const Plan& plan) {
    return std::ranges::count(plan.steps, "Concat", &Step::ops);
  };
  const auto joins = [](const Plan& plan) {
    return std::ranges::count_if(plan.steps,
                                 [](const Step& step) { return step.after.size() > 1; });
  };
  const Plan plan = yolo.planned({});
  const Plan plain = yolo.planned({.disable = {"all"}});
  EXPECT_EQ(concats(plan), 0);
  EXPECT_GT(concats(plain), 30);
  EXPECT_GT(joins(plan), 0);
  EXPECT_EQ(joins(plain), 0);
  EXPECT_LT(plan.arena_bytes * 4, plain.arena_bytes);
  expect_no_hazard(plain);
}

}  // namespace
}  // namespace foveal::cuda
