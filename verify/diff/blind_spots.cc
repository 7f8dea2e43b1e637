// The reverse of a diagnosis: the typical faults that a correct output fits as well.
#include <algorithm>
#include <map>

#include "reference/dequantize.h"
#include "verify/diff/diagnose.h"

namespace mxref::verify {
namespace {

// A blind spot that the inputs do not make plain costs a replay. On a large case, a sample has to do.
constexpr int64_t kSample = 128;

// A correct output: some of its elements, and all of it if the case is small.
struct Correct {
  explicit Correct(const Subject& subject) {
    for (const int64_t element : scatter(subject.size(), kSample))
      sample.emplace_back(element,
                          ideal_output(subject.right, expect(subject, subject.right, element).exact));
    if (!is_large(subject))
      whole.emplace(subject.source, dot(subject.source.inputs, {Target::exact, subject.format,
                                                                subject.source.options.scale_decode}));
  }

  std::vector<std::pair<int64_t, float>> sample;
  std::optional<Subject> whole;
};

// Why a correct output would also fit the fault; nothing if the fault would show.
std::optional<std::string> why_hidden(const Subject& subject, const Noise& noise, const Correct& correct,
                                      const Fault& fault) {
  if (!fault.inert.empty()) return fault.inert;
  Reading reading = subject.right;
  reading.noise = noise;
  fault.apply(reading);
  Tally tally;
  for (const auto& [element, output] : correct.sample) {
    const Fit found = fit(subject, reading, expect(subject, reading, element), output);
    if (!found.fits()) return std::nullopt;
    tally.add(noise, found);
  }
  if (correct.whole) {
    if (!standing_of(*correct.whole, reading).passes()) return std::nullopt;
    return "it would move the outputs no more than rounding may";
  }
  const bool in_few_rows =
      fault.name.kind == FaultKind::special_code || fault.name.kind == FaultKind::scale_decode;
  if (in_few_rows || !tally.passes(noise)) return std::nullopt;
  return fmt::format("it would move {} sampled outputs no more than rounding may", correct.sample.size());
}

}  // namespace

std::vector<BlindSpot> blind_spots(const Catalogue& catalogue, const Noise& noise) {
  const Correct correct(catalogue.subject());
  std::map<std::pair<FaultKind, std::string>, std::optional<std::string>> reasons;
  for (const Fault& fault : catalogue.faults()) {
    if (fault.rarity != Rarity::typical) continue;
    const auto [entry, first] = reasons.try_emplace({fault.name.kind, fault.name.operand});
    if (first || entry->second) entry->second = why_hidden(catalogue.subject(), noise, correct, fault);
  }
  std::vector<BlindSpot> spots;
  for (const auto& [fault, reason] : reasons) {
    if (!reason) continue;
    const bool as_for_a = !spots.empty() && spots.back().kind == fault.first &&
                          spots.back().operand == operand_name(0) && spots.back().detail == *reason;
    if (as_for_a) {
      spots.back().operand = kBothOperands;
    } else {
      spots.push_back({fault.first, fault.second, *reason});
    }
  }
  return spots;
}

}  // namespace mxref::verify
