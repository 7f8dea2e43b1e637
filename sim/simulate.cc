#include "sim/simulate.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/advice.h"
#include "base/parallel.h"
#include "sim/effect.h"
#include "sim/setup.h"

namespace mxref::sim {
namespace {

Report report_on(Setup setup, bool in_detail) {
  const auto analysis = std::make_shared<Analysis>(analyse(setup.planner, *setup.configuration, *setup.card));
  Report report{.subject = std::move(setup.subject),
                .configuration = std::move(setup.configuration),
                .settings = std::move(setup.settings),
                .switches = std::move(setup.switches),
                .step = analysis->replay.step,
                .memory = analysis->replay.memory,
                .card_bytes = setup.card->memory_bytes,
                .checkpoint_bytes = analysis->plan.checkpoint_bytes,
                .kv_bytes_per_token = analysis->plan.kv_bytes_per_token,
                .caches_measured = setup.card->caches_measured,
                .findings = analysis->findings};
  if (!in_detail) return report;

  for (size_t op = 0; op < analysis->plan.ops.size(); ++op) {
    const Cost& cost = analysis->replay.ops[op];
    if (cost.launches > 0) report.ops.push_back({cost, analysis->plan.ops[op]});
  }
  std::ranges::sort(report.ops, {}, [](const OpCost& cost) {
    return std::pair(-cost.time_us.mid, std::string_view(cost.op));
  });
  if (analysis->plan.title.empty()) {
    const Configuration& configuration = *report.configuration;
    const Edit of_plan = without(report.settings, field_at(configuration, &configuration.hardware));
    analysis->plan.title = fmt::format("{} {}", report.subject, to_string(of_plan));
  }
  report.analysis = analysis;
  return report;
}

// The op called `words`, or the only one whose name ends in them.
std::string find_op(const Point& point, std::string_view words) {
  std::vector<std::string> names;
  std::vector<std::string> endings;
  for (const Report* report : point.arms()) {
    for (const OpCost& cost : report->ops) {
      if (same_name(cost.op, words)) return cost.op;
      if (std::ranges::count(names, cost.op) > 0) continue;
      names.push_back(cost.op);
      if (same_name(cost.op.substr(cost.op.find('.') + 1), words)) endings.push_back(cost.op);
    }
  }
  if (endings.size() == 1) return endings.front();
  fail("{}: '{}' names no one op; choose from {}", option_text("explain"), words,
       fmt::join(endings.empty() ? names : endings, ", "));
}

Study run(const Request& request, Reader reader) {
  const std::vector<Edit> points = points_of(request);
  Study study{.points = std::vector<Point>(points.size()), .changes = request.vs};
  const bool sweep = !request.sweep.empty();
  if (sweep && !request.explain.empty())
    fail("{} shows one configuration, not a sweep", option_text("explain"));

  const Edit given = edit_to(request.base);
  std::vector<Setup> setups;
  for (const Edit& point : points) {
    const Edit first = joined(given, point);
    setups.push_back(reader.prepare(first));
    if (!request.vs.empty()) setups.push_back(reader.prepare(joined(first, request.vs)));
  }
  const int64_t arms = request.vs.empty() ? 1 : 2;
  const auto task = [&](int64_t index, int /*thread*/) {
    Point& point = study.points[index / arms];
    Report report = report_on(std::move(setups[index]), !sweep);
    if (index % arms == 0) {
      point.swept = points[index / arms];
      point.base = std::move(report);
    } else {
      point.other = std::move(report);
    }
  };
  parallel_for("simulating", std::ssize(setups), task, sweep ? thread_count() : 1);
  if (!request.explain.empty()) study.explain = find_op(study.points.front(), request.explain);
  study.no_effect = find_idle_settings(request, points, reader);
  return study;
}

}  // namespace

Study simulate(const Request& request) { return run(request, Reader(request.model)); }

Study replay(const Plan& plan, const Request& request) { return run(request, {plan, "plan"}); }

Study simulate(std::string_view model, const Metadata& options) {
  return run(read_request(options, sim_options()), Reader(model));
}

Study replay(std::string_view plan, const Metadata& options) {
  const bool is_text = plan.starts_with('{');
  const std::string_view file = is_text ? "plan" : plan;
  const Plan parsed = [&] {
    const JsonValue json = is_text ? JsonValue::parse(plan) : JsonValue::read(plan);
    return within(file, [&] { return read_plan(json); });
  }();
  return run(read_request(options, replay_options()), {parsed, file});
}

const Plan& plan_of(const Study& study) {
  if (study.is_sweep()) fail("a sweep has many plans; ask for one configuration");
  return study.points.front().base.analysis->plan;
}

}  // namespace mxref::sim
