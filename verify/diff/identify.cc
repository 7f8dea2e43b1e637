// There are thousands of candidates, and one costs a whole product. So each is first tried on a few outputs,
// the probes, by the scalar definition; then on the excerpt; and only then in full. Whatever refutes one
// becomes a probe: in a 16-bit output, few tell arithmetics apart.
#include "verify/diff/identify.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/parallel.h"
#include "reference/dot_scalar.h"
#include "verify/diff/usual_orders.h"

namespace mxref::verify {
namespace {

constexpr int64_t kFirstProbes = 6;
constexpr size_t kMoreProbes = 16;
// With fewer refuting outputs than this in the excerpt, a survey is asked for more.
constexpr size_t kFewProbes = 4;
// A unit is given up if the output is this many times further from its chain than its other orders are. These
// are at least f32's roundings apart.
constexpr double kMostOrderSpread = 10;
constexpr double kLeastOrderSpread = 0x1p-23;
constexpr int64_t kLeastKForThreads = 256;
// Products.
constexpr int64_t kLeastHurried = int64_t{1} << 28;
constexpr int64_t kMostForGfx950 = int64_t{1} << 30;

ScalarUnit scalar_unit(const Subject& subject, const Arithmetic& how,
                       const std::array<MatrixView, 2>& matrices, int64_t element) {
  return {how, matrices[0], matrices[1], subject.a_row(element) % subject.out.rows(),
          element % subject.cols()};
}

std::array<MatrixView, 2> matrices_of(const Subject& subject, int64_t element) {
  return {subject.operand(0).matrix(subject.a_row(element) / subject.out.rows()),
          subject.operand(1).matrix(subject.b_row(element) / subject.cols())};
}

template <class Unit>
uint32_t output_of(const Subject& subject, const Arithmetic& how, const Unit& unit, int64_t element) {
  float sum = subject.acc.size() > 0 ? subject.acc.view<float>()[element] : 0;
  sum_in_order(how.order, subject.k_count(), unit, sum);
  return finish_output(
      how, sum, subject.bias.size() > 0 ? &subject.bias.view<float>()[element % subject.cols()] : nullptr);
}

// A unit's sums from zero over [begin, end) for one output. Most orders share most of them.
using KnownSums = std::map<std::pair<int64_t, int64_t>, float>;

// A `Unit` of sum_in_order.
struct RememberingUnit {
  ScalarUnit unit;
  KnownSums& known;

  float zero() const { return unit.zero(); }
  void add(float& sum, float other) const { unit.add(sum, other); }
  void add_scaled_tile(float& sum, float dot, int64_t k) const { unit.add_scaled_tile(sum, dot, k); }
  void chain(float& sum, int64_t begin, int64_t end) const {
    chain_with_scales(unit.how, *this, sum, begin, end);
  }

  // Flattened, since the search spends most of its time in the small functions below this one.
  [[gnu::flatten]] void passes(float& sum, int64_t begin, int64_t end) const {
    if (bits_of(sum) != 0) return unit.passes(sum, begin, end);
    const auto [entry, is_new] = known.try_emplace({begin, end});
    if (is_new) unit.passes(entry->second, begin, end);
    sum = entry->second;
  }
};

// One unit, fed in one way, in all its orders.
class Family {
 public:
  Family(const Subject& subject, Nans nans, const DotOptions& first, bool has_orders)
      : subject_(subject),
        nans_(nans),
        first_(first),
        has_orders_(has_orders && first.target != Target::exact) {
    add(first.order);
  }

  bool is_spent() const { return next_ == candidates_.size() && !has_orders_; }
  bool is_at_first() const { return next_ < first_count_; }
  const DotOptions& candidate() const { return candidates_[next_]; }
  Target target() const { return first_.target; }
  void skip() { ++next_; }

  // Goes on to the next candidate that gives all the probes, if any. With `first_only`, to none in another
  // order than the first.
  void screen(std::vector<int64_t> probes, bool first_only) {
    for (; !is_spent() && (is_at_first() || !first_only); ++next_) {
      if (next_ == candidates_.size()) add_orders(probes);
      if (is_spent() || target() == Target::exact) return;
      const Arithmetic how = arithmetic_of(subject_.source.inputs, candidate());
      const auto refuting = std::ranges::find_if(probes, [&](int64_t element) {
        return !same_code(subject_.format, given_[element], output(how, element), nans_);
      });
      if (refuting == probes.end()) return;
      std::rotate(probes.begin(), refuting, refuting + 1);
    }
  }

 private:
  void add(const Order& order) {
    DotOptions options = first_;
    options.order = order;
    if (why_refused(subject_.source.inputs, options)) return;
    candidates_.push_back(options);
    options.order.bias_after_rounding = !order.bias_after_rounding;
    if (subject_.bias.size() > 0 && subject_.format != Format::f32) candidates_.push_back(options);
    if (order == first_.order) first_count_ = candidates_.size();
  }

  void add_orders(std::span<const int64_t> probes) {
    has_orders_ = false;
    if (candidates_.empty() || is_out_of_reach(probes.first(std::min<size_t>(probes.size(), kFirstProbes))))
      return;
    for (const Order& order : usual_orders(subject_.source.inputs, first_)) add(order);
  }

  uint32_t output(const Arithmetic& how, int64_t element) {
    const std::array<MatrixView, 2> matrices = matrices_of(subject_, element);
    return output_of(subject_, how,
                     RememberingUnit{scalar_unit(subject_, how, matrices, element), known_[element]},
                     element);
  }

  // The shortest tiles and the one chain are about as far apart as two orders get.
  bool is_out_of_reach(std::span<const int64_t> probes) {
    Arithmetic chain = arithmetic_of(subject_.source.inputs, first_);
    chain.out = Format::f32;
    Arithmetic tiled = chain;
    tiled.order.promote = std::max<int64_t>(kKMultiple, regrouped_span(tiled.order));
    // Three for each block, with software's scales, and a few around the sum.
    const auto roundings = static_cast<double>(3 * ceil_div(subject_.k_count(), kKMultiple) + 8);
    double apart = 0;
    double off = 0;
    for (const int64_t element : probes) {
      const double sum = float_of(output(chain, element));
      const double given = subject_.value(element);
      const double larger_end = std::max(std::abs(given), std::abs(given - subject_.addend(element)));
      const double rounding = kLeastOrderSpread * larger_end;
      apart += std::pow(sum - float_of(output(tiled, element)), 2) + roundings * rounding * rounding;
      off += std::pow(std::max(std::abs(given - sum) - 2 * half_ulp(subject_.format, larger_end), 0.0), 2);
    }
    return off > kMostOrderSpread * kMostOrderSpread * apart;
  }

  const Subject& subject_;
  const Memory given_{subject_.out};
  Nans nans_;
  DotOptions first_;
  bool has_orders_;  // That are not among the candidates yet.
  std::vector<DotOptions> candidates_;
  size_t first_count_ = 0;
  size_t next_ = 0;
  std::map<int64_t, KnownSums> known_;
};

bool states_arithmetic(const Subject& subject) {
  const Case& source = subject.source;
  return source.stored.options.arithmetic.has(&DotOptions::target) || source.options.order != Order();
}

std::vector<Family> families_of(const Subject& subject, const IdentifyOptions& identify) {
  const DotInputs& inputs = subject.source.inputs;
  DotOptions stated = subject.source.options;
  stated.out = subject.format;
  std::vector<Family> families;
  const auto add = [&](const DotOptions& options, bool has_orders) {
    if (!why_refused(inputs, options)) families.emplace_back(subject, identify.nans, options, has_orders);
  };
  if (states_arithmetic(subject) || identify.tries_own_first) add(stated, false);

  const bool has_float_scales =
      inputs.a.block_format().has_float_scales() || inputs.b.block_format().has_float_scales();
  const int narrowest = std::min(spec(inputs.a.format()).bits(), spec(inputs.b.format()).bits());
  for (const Target target : all<Target>()) {
    DotOptions options = stated;
    options.target = target;
    if (target != stated.target && target != Target::exact && stated.order != Order()) add(options, false);
    options.order = {};
    add(options, true);
    if (target == Target::exact || why_refused(inputs, options)) continue;
    // Triton's mma.sync keeps 4 bytes of the narrower operand in a lane.
    DotOptions regrouped = options;
    regrouped.order.k_width = narrowest == 4 ? 8 : 4;
    if (narrowest < 16) add(regrouped, true);
    if (!inputs.a.scales() && !inputs.b.scales()) continue;
    const bool software = arithmetic_of(inputs, options).scales == Arithmetic::Scales::after_tiles;
    options.scaling = regrouped.scaling = software ? Scaling::dot_scaled : Scaling::software;
    add(options, has_float_scales);
    if (narrowest < 16) add(regrouped, false);
  }
  return families;
}

class Search {
 public:
  Search(Examination& examination, const IdentifyOptions& options)
      : examination_(examination),
        subject_(examination.subject()),
        options_(options),
        families_(families_of(subject_, options)),
        probes_(scatter(subject_.size(), kFirstProbes)) {}

  Matches run() {
    add_hard_probes();
    if (is_hurried()) {
      // gfx950 is the fastest unit to compute, but on the CPU a survey gains on it as the output grows.
      const bool with_gfx950 =
          examination_.has_gpu() || subject_.size() <= kMostForGfx950 / subject_.k_count();
      search([&](Target target) {
        return target == Target::exact || (target == Target::gfx950 && with_gfx950) || is_asked_for(target);
      });
      if (may_give_up()) return matches_;
    }
    search([](Target) { return true; });
    return matches_;
  }

 private:
  bool is_asked_for(Target target) const {
    return target == subject_.source.options.target &&
           (states_arithmetic(subject_) || options_.tries_own_first);
  }

  // Whether only the verdict is wanted, of an output that takes long to compute.
  bool is_hurried() const {
    return !options_.computes_all && !options_.tries_own_first &&
           subject_.size() > kLeastHurried / subject_.k_count();
  }

  // A survey shows an output right several times sooner than the slower units would.
  bool may_give_up() const {
    if (!is_hurried() || !matches_.sure.empty()) return false;
    const Survey* const survey = examination_.survey();
    return survey != nullptr && survey->passes;
  }

  void search(const std::function<bool(Target)>& is_wanted) {
    const auto is_open = [&](const Family& family) {
      const auto has_target = [&](const std::vector<DotOptions>& list) {
        return std::ranges::find(list, family.target(), &DotOptions::target) != list.end();
      };
      return is_wanted(family.target()) && !family.is_spent() && !has_target(matches_.sure) &&
             !has_target(matches_.on_sample);
    };
    // Screening one family takes about as long as screening one on each thread.
    size_t screened = 0;  // How many probes there were the last time.
    const auto screen_all = [&](bool first_only) {
      const auto screen = [&](int64_t i, int) {
        if (is_open(families_[i])) families_[i].screen(probes_, first_only);
      };
      parallel_for("looking for the arithmetic", std::ssize(families_), screen,
                   subject_.k_count() >= kLeastKForThreads ? thread_count() : 1);
      screened = probes_.size();
    };

    Progress progress("looking for the arithmetic", std::ssize(families_));
    for (const bool first_only : {true, false}) {
      if (!first_only && is_hurried() && !matches_.sure.empty()) return;
      screened = 0;
      for (size_t i = 0; i < families_.size(); ++i) {
        progress.report(static_cast<int64_t>(i));
        Family& family = families_[i];
        while (is_open(family)) {
          if (screened < probes_.size()) screen_all(first_only);
          if (family.is_spent() || (first_only && !family.is_at_first())) break;
          if (accept(family.candidate())) break;
          family.skip();
          family.screen(probes_, first_only);
        }
      }
    }
  }

  DotOptions exact_options() const {
    return {Target::exact, subject_.format, subject_.source.options.scale_decode};
  }

  // The outputs that are not their rounded exact sums.
  void add_hard_probes() {
    if (refute_on(examination_.excerpt(), exact_options()) >= kFewProbes) return;
    const Survey* const survey = examination_.survey();
    if (survey == nullptr) return;
    probes_.insert(
        probes_.begin(), survey->hard.begin(),
        survey->hard.begin() +
            static_cast<int64_t>(std::min(survey->hard.size(), std::max(survey->differing, kMoreProbes))));
    hard_.emplace(subject_, Excerpt::kSmall, survey->hard, Excerpt::Rest::none);
  }

  // Gives how many outputs refute the candidate, up to kMoreProbes.
  size_t refute_on(const Excerpt& excerpt, const DotOptions& candidate) {
    const std::vector<int64_t> found =
        differences(excerpt.subject().out, dot(excerpt.inputs(), candidate), options_.nans, kMoreProbes);
    for (const int64_t own : found) probes_.insert(probes_.begin(), excerpt.element_of(own));
    return found.size();
  }

  bool accept(const DotOptions& candidate) {
    if (refute_on(examination_.excerpt(), candidate) > 0 || (hard_ && refute_on(*hard_, candidate) > 0))
      return false;
    // To have the bits of a unit that drops an operand's NaN is a fault, unless that unit is asked for.
    if (!is_asked_for(candidate.target) && loses_special_codes(subject_.source.inputs, candidate))
      return false;
    if (!examination_.excerpt().is_whole()) {
      if (!matches_.sure.empty() && !options_.computes_all && is_large(subject_)) {
        matches_.on_sample.push_back(candidate);
        return true;
      }
      const std::vector<int64_t> found = differences(
          subject_.out, examination_.dot(subject_.source.inputs, candidate), options_.nans, kMoreProbes);
      probes_.insert(probes_.begin(), found.begin(), found.end());
      if (!found.empty()) return false;
    }
    matches_.sure.push_back(candidate);
    return true;
  }

  Examination& examination_;
  const Subject& subject_;
  IdentifyOptions options_;
  std::vector<Family> families_;
  std::vector<int64_t> probes_;
  std::optional<Excerpt> hard_;
  Matches matches_;
};

}  // namespace

[[gnu::flatten]] uint32_t target_output(const Subject& subject, const Arithmetic& how, int64_t element) {
  const std::array<MatrixView, 2> matrices = matrices_of(subject, element);
  return output_of(subject, how, scalar_unit(subject, how, matrices, element), element);
}

Matches identify(Examination& examination, const IdentifyOptions& options) {
  return Search(examination, options).run();
}

}  // namespace mxref::verify
