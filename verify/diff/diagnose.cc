#include "verify/diff/diagnose.h"

#include <algorithm>
#include <map>

#include "base/parallel.h"
#include "verify/diff/solve.h"

namespace mxref::verify {
namespace {

// Explanations of the same kinds often differ only in ways that the data cannot show.
constexpr int kMaxOfAKind = 4;
// Among thousands of pairs, one would rearrange fewer scales than this to fit by chance.
constexpr int64_t kLeastScalesForPairs = 12;
constexpr double kBitsOfAPair = 32;
// Of a MereGain, for a fault to be named. Those of addresses are many more.
constexpr double kLeastPlaces = 8;
constexpr double kLeastPlacesForAddresses = 32;
// One of the many faults of addresses may beat the factor by luck, unless that leaves more noise than a right
// kernel has, which is about a third of what is allowed.
constexpr double kLeastMisfit = 0.4;

// How well an explanation is borne out: the output has its very sums, or only lies within some noise of them,
// or part of the output cannot be judged.
enum class Grade : uint8_t { exact, loose, partial, none };

Grade grade_of(const Trial::Finding& finding) {
  if (finding.is_partial) return Grade::partial;
  return finding.variant->is_loose ? Grade::loose : Grade::exact;
}

// Collects the explanations of the best grade.
class Search {
 public:
  bool is_exact() const { return grade_ == Grade::exact && self_contained_ > 0; }
  bool is_empty() const { return found_.empty(); }

  std::vector<Explanation> found() const {
    std::vector<Explanation> list;
    for (const Entry& entry : found_) {
      // Where outputs hold zero, many a stride would give that by reading zeros past a buffer's end.
      if (!entry.reads_zeros || !has(FaultKind::unwritten_output)) list.push_back(entry.explanation);
    }
    return list;
  }

  // Ends a stage: later ones can only bring a better grade. Gives whether there is none to be had.
  bool is_settled() {
    if (self_contained_ > 0) settled_ = grade_;
    return settled_ == Grade::exact;
  }

  // `where` says for which outputs alone the faults are tried.
  bool try_one(Trial& trial, const Suspects& faults, std::string_view where = "") {
    std::vector<FaultKind> kinds;
    for (const Fault* fault : faults) kinds.push_back(fault->name.kind);
    const int most = faults.size() == 1 ? kMaxOfAKind : 1;
    if (grade_ == Grade::exact && (listed_[kinds] >= most || is_implied(faults))) return false;
    const std::optional<Trial::Finding> finding = trial.explains(faults);
    if (!finding) return false;
    const Grade grade = grade_of(*finding);
    if (grade > grade_ || grade >= settled_) return false;
    if (grade < grade_) {
      *this = Search();
      grade_ = grade;
    }
    if (listed_[kinds] >= most || is_implied(faults)) return false;
    ++listed_[kinds];
    if (faults.size() == 1) singles_.emplace_back(kinds[0], faults[0]->parts);

    Explanation explanation;
    for (const Fault* fault : faults) explanation.push_back(fault->name);
    explanation.back().detail += std::string(where) + finding->remark;
    if (finding->variant->cheaper) explanation.push_back(*finding->variant->cheaper);
    // One that needs a guess at memory outside the file goes after those that need none.
    const bool self_contained = finding->remark.empty();
    found_.insert(self_contained ? found_.begin() + self_contained_ : found_.end(),
                  {explanation, finding->reads_zeros && trial.has_finite_output()});
    if (self_contained) ++self_contained_;
    return true;
  }

  void try_all(Trial& trial, const std::vector<Suspects>& list, std::string_view where = "") {
    std::vector<uint8_t> likely(list.size());
    parallel_for("replaying faults", std::ssize(list),
                 [&](int64_t i, int) { likely[i] = trial.may_explain(list[i]) ? 1 : 0; });
    for (size_t i = 0; i < list.size(); ++i) {
      if (likely[i] != 0) try_one(trial, list[i], where);
    }
  }

  // The first of `choices` that fits, together with `with` unless that is null.
  bool try_first(Trial& trial, const std::vector<Fault>& choices, std::string_view where,
                 const Fault* with = nullptr) {
    return std::ranges::any_of(choices, [&](const Fault& choice) {
      return try_one(trial, with != nullptr ? Suspects{with, &choice} : Suspects{&choice}, where);
    });
  }

  bool has(FaultKind kind) const {
    return std::ranges::any_of(singles_, [&](const auto& single) { return single.first == kind; });
  }

 private:
  // A fault of both operands says no more than one of its kind in a single operand.
  bool is_implied(const Suspects& faults) const {
    return faults.size() == 1 && std::ranges::any_of(singles_, [&](const auto& single) {
             const auto [kind, parts] = single;
             return kind == faults[0]->name.kind && parts != faults[0]->parts &&
                    (parts & faults[0]->parts) == parts;
           });
  }

  struct Entry {
    Explanation explanation;
    bool reads_zeros;
  };

  std::vector<Entry> found_;
  Grade grade_ = Grade::none;    // Of those.
  Grade settled_ = Grade::none;  // That of an earlier stage.
  std::vector<std::pair<FaultKind, uint32_t>> singles_;
  std::map<std::vector<FaultKind>, int> listed_;
  int self_contained_ = 0;
};

// A trial, and the words for the outputs that it is confined to.
struct Scope {
  Trial& trial;
  std::string where;
};

std::vector<Suspects> each_alone(const std::vector<Fault>& faults) {
  std::vector<Suspects> list;
  list.reserve(faults.size());
  for (const Fault& fault : faults) list.push_back({&fault});
  return list;
}

void try_listed(Search& search, const Scope& scope, const Suspects& faults) {
  std::vector<Suspects> list;
  for (const Fault* fault : faults) {
    // Outputs that were not written have their own region, and a kernel rounds all its outputs alike.
    const bool suits_a_region = fault->name.kind != FaultKind::unwritten_output && !is_slight(*fault);
    if (scope.where.empty() || suits_a_region) list.push_back({fault});
  }
  search.try_all(scope.trial, list, scope.where);
}

void try_singles(Search& search, const Scope& scope, const Suspects& faults) {
  try_listed(search, scope, faults);
  if (!search.has(FaultKind::k_range))
    search.try_first(scope.trial, likely_k_ranges(scope.trial, {}), scope.where);
}

void try_formulas(Search& search, const Scope& scope) {
  // Where K is short, a formula can come to the same as a fault of another kind in the catalogue. Either may
  // be the cause.
  const bool may_have_twin =
      search.is_exact() && (search.has(FaultKind::scale_block) || search.has(FaultKind::scale_stride));
  if ((!may_have_twin && search.is_settled()) || !shows_more_than_a_gain(scope.trial, kBitsOfAFormula))
    return;
  std::vector<Fault> formulas = likely_k_formulas(scope.trial);
  if (may_have_twin) {
    std::erase_if(formulas, [&](const Fault& formula) {
      return formula.name.kind != FaultKind::scale_layout || search.has(FaultKind::scale_layout);
    });
  }
  search.try_all(scope.trial, each_alone(formulas), scope.where);
  if (!search.is_settled())
    search.try_all(scope.trial, each_alone(likely_row_formulas(scope.trial)), scope.where);
}

void try_maps(Search& search, const Scope& scope) {
  if (!scope.trial.is_ample()) return;
  const auto accept = [&](const Fault& fault) { return search.try_one(scope.trial, {&fault}, scope.where); };
  const auto coefficients = block_coefficients(scope.trial);
  if (const auto ranges = coefficients ? as_k_ranges(*coefficients) : std::nullopt; ranges && accept(*ranges))
    return;
  pursue_k_maps(scope.trial, accept);
}

void try_permutations(Search& search, Trial& trial) {
  for (int side = 0; side < 2; ++side) {
    if (const auto permutation = solve_scale_permutation(trial, side)) search.try_one(trial, {&*permutation});
  }
}

// Runs `solve` for each fault, on all threads.
template <class Solve>
std::vector<std::vector<Fault>> solve_for_each(const Suspects& faults, const Solve& solve) {
  std::vector<std::vector<Fault>> solved(faults.size());
  parallel_for("replaying faults", std::ssize(faults),
               [&](int64_t i, int) { solved[i] = solve(*faults[i]); });
  return solved;
}

void try_patches(Search& search, Trial& trial, Suspects faults) {
  std::erase_if(faults, [](const Fault* fault) {
    return fault->rarity == Rarity::rare ||
           (fault->parts & (kKRange | kEpilogue | kRounding | kWritten)) != 0;
  });
  for (const auto& patches :
       solve_for_each(faults, [&](const Fault& fault) { return likely_patches(trial, fault); }))
    search.try_first(trial, patches, "");
}

void try_pairs(Search& search, Trial& trial, Suspects faults) {
  uint32_t too_few = 0;
  for (int side = 0; side < 2; ++side) {
    const auto& scales = trial.subject().operand(side).scales();
    if (scales && scales->size() < kLeastScalesForPairs) too_few |= parts_of(side, kScalePlace);
  }
  std::erase_if(faults, [&](const Fault* fault) {
    return fault->rarity == Rarity::rare || (fault->parts & too_few) != 0;
  });
  std::vector<Suspects> list;
  for (size_t i = 0; i < faults.size(); ++i) {
    for (size_t j = i + 1; j < faults.size(); ++j) {
      if ((faults[i]->parts & faults[j]->parts) == 0) list.push_back({faults[i], faults[j]});
    }
  }
  search.try_all(trial, list);
  if (!search.is_empty()) return;
  std::erase_if(faults, [](const Fault* fault) { return (fault->parts & kKRange) != 0; });
  const auto ranges =
      solve_for_each(faults, [&](const Fault& fault) { return likely_k_ranges(trial, {&fault}); });
  for (size_t i = 0; i < faults.size(); ++i) search.try_first(trial, ranges[i], "", faults[i]);
}

bool is_of_addresses(const Fault& fault) {
  return fault.name.kind != FaultKind::unwritten_output &&
         (fault.parts & (kKRange | parts_of_both(kCodePlace | kScalePlace))) != 0;
}

// A fault must fit clearly better than the factor, or hit that by more than luck. One of addresses is then
// still only one of many that would.
Diagnosis explain_gain(Trial& trial, const Suspects& faults, MereGain gain) {
  std::vector<Fault> hedged;
  for (const Fault* fault : faults) {
    if (is_of_addresses(*fault) && fault->rarity == Rarity::rare) continue;
    const std::optional<Trial::Finding> finding = trial.explains({fault});
    if (!finding) continue;
    const bool refutes_gain = !is_of_addresses(*fault) || gain.misfit > kLeastMisfit;
    if (refutes_gain && gain.is_beaten_by(*finding)) {
      hedged.push_back(*fault);
    } else if (gain.places >= (is_of_addresses(*fault) ? kLeastPlacesForAddresses : kLeastPlaces)) {
      hedged.push_back(*fault);
      if (!is_of_addresses(*fault)) continue;
      hedged.back().name.detail +=
          fmt::format(", or anything else makes the sums {:.4g} times as large", gain.factor);
    }
  }
  Search search;
  search.try_all(trial, each_alone(hedged));
  if (!search.is_empty()) return {search.found()};
  return {.clue = fmt::format("the whole output fits {:.4g} times the right products", gain.factor),
          .is_gain = true};
}

std::vector<Explanation> search_widely(Trial& trial, const Suspects& faults) {
  std::vector<Scope> scopes = {{trial, ""}};
  std::optional<Trial> confined;
  if (const auto region = trial.is_ample() ? region_of(trial) : std::nullopt) {
    confined.emplace(trial).confine_to_wrong();
    scopes.push_back({*confined, ", but only in " + *region});
  }

  Search search;
  for (const Scope& scope : scopes) {
    // What holds everywhere but for unknown memory says more than what holds in a region.
    if (&scope != scopes.data() && !search.is_empty()) break;
    try_singles(search, scope, faults);
    try_formulas(search, scope);
    if (search.is_settled()) return search.found();
  }
  for (const Scope& scope : scopes) {
    try_maps(search, scope);
    if (search.is_settled()) return search.found();
  }
  try_permutations(search, trial);
  if (search.is_empty() && trial.is_ample() && shows_more_than_a_gain(trial, kBitsOfAPair)) {
    try_patches(search, trial, faults);
    if (search.is_empty()) try_pairs(search, trial, faults);
  }
  if (const auto edge = search.is_empty() ? unwritten_edge(trial) : std::nullopt)
    search.try_one(trial, {&*edge});
  return search.found();
}

}  // namespace

Diagnosis explain(Catalogue catalogue, Trial& trial) {
  add_suggested_faults(catalogue, trial);
  Suspects faults;
  for (const Fault& fault : catalogue.faults()) {
    if (fault.inert.empty()) faults.push_back(&fault);
  }
  std::ranges::stable_partition(faults, [](const Fault* fault) { return fault->rarity != Rarity::rare; });
  if (!trial.has_evidence(kBitsOfAFault))
    std::erase_if(faults, [](const Fault* fault) { return fault->rarity == Rarity::rare; });
  if (trial.is_ample() && !trial.has_finite_output()) {
    // Such an output says nothing that could be solved for, and most likely was not written.
    std::ranges::stable_partition(
        faults, [](const Fault* one) { return one->name.kind == FaultKind::unwritten_output; });
    Search search;
    try_listed(search, {trial, ""}, faults);
    return {search.found()};
  }
  if (const std::optional<MereGain> gain = mere_gain(trial)) return explain_gain(trial, faults, *gain);
  return {search_widely(trial, faults)};
}

}  // namespace mxref::verify
