// The mean of `weights` under the softmax of x's last axis.
#pragma once

FOVEAL_DEVICE void soft_argmax(const Args& a) {
  if (thread_index() >= a.y.count()) return;
  const auto index = a.y.unravel(thread_index());
  const index_t first = a.x.offset(index);
  float logits[kBins / kLanes][kLanes];
#pragma unroll
  for (int pack = 0; pack < kBins / kLanes; ++pack) {
    a.x.load_pack(first + pack * kLanes * a.x.stride[3], logits[pack]);
  }
  float largest = logits[0][0];
#pragma unroll
  for (int bin = 1; bin < kBins; ++bin)
    largest = fmaxf(largest, logits[bin / kLanes][bin % kLanes]);
  float total = 0;
  float weighted = 0;
#pragma unroll
  for (int bin = 0; bin < kBins; ++bin) {
    const float share = __expf(logits[bin / kLanes][bin % kLanes] - largest);
    total += share;
    weighted += share * a.weights.load(bin);
  }
  a.y.set(index, weighted / total);
}
