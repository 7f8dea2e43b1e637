#include "sim/setup.h"

#include <algorithm>

#include "base/advice.h"

namespace mxref::sim {
namespace {

template <class T, class Load>
const T& once(std::map<std::string, T, std::less<>>& known, std::string_view key, const Load& load) {
  const auto found = known.find(key);
  return found != known.end() ? found->second : known.emplace(key, load()).first->second;
}

void add_linears(Setup& setup, Configuration& configuration) {
  if (configuration.weights == model::Scheme::config) configuration.weights = model::Scheme::mxfp8;
  std::vector<model::Shard> linears;
  for (const LinearShape& linear : configuration.linear->shapes) {
    element_count({linear.n, linear.k});  // Refuses a bad shape.
    const bool has_own_format = linear.weights != model::Scheme::config;
    const BlockFormat format = format_of(has_own_format ? linear.weights : configuration.weights);
    model::check_blocks(option_text("linear"), format, linear.k);
    linears.push_back({.n = linear.n, .k = linear.k, .format = format});
  }
  const int64_t layers = configuration.layers.value_or(1);
  const int64_t count = layers * std::ssize(linears);
  if (count < 1 || count > kMaxLinears) {
    fail("the layers have {} linears in all, but must have from 1 to {}", count, kMaxLinears);
  }
  configuration.layers = layers;
  configuration.workload.batch *= 1 + configuration.workload.speculate;
  setup.subject = "linear";
  setup.planner = [=](const Configuration& what_if, int64_t most_layers) {
    return plan_linears(linears, std::min(layers, most_layers), what_if.workload.batch, *what_if.switches);
  };
}

// Whether a report lists an option that is no switch. Bare linears have no ranks, caches or drafts.
bool is_listed(const Field& field, const Configuration& configuration) {
  const Workload& workload = configuration.workload;
  const void* const of_models[] = {&workload.tp, &workload.ep, &workload.context, &workload.speculate};
  if (configuration.linear && std::ranges::count(of_models, field.address(&configuration)) > 0) return false;
  return field.is_set(&configuration);
}

}  // namespace

Setup Reader::prepare(const Edit& given) {
  const auto configuration = std::make_shared<Configuration>(edited({}, given));
  check_request(*configuration);
  if (configuration->workload.ep == kSameAsTp) configuration->workload.ep = configuration->workload.tp;

  Setup setup{.configuration = configuration};
  if (plan_ != nullptr) {
    setup.subject = plan_->title.empty() ? source_ : plan_->title;
    setup.planner = [plan = plan_](const Configuration&, int64_t) { return Planned{*plan}; };
  } else if (source_.empty() == !configuration->linear) {
    fail("give a model or {}, and not both", option_text("linear", "NxK"));
  } else if (configuration->linear) {
    add_linears(setup, *configuration);
  } else {
    add_model(setup, *configuration);
  }

  setup.card = &once(cards_, configuration->hardware, [&] { return load_hardware(configuration->hardware); });
  configuration->hardware = setup.card->name;
  if (plan_ != nullptr) {
    setup.settings.push_back({&field_at(*configuration, &configuration->hardware), configuration});
    return setup;
  }

  add_engine(*setup.card, given, *configuration);
  for (const Field& field : fields_of<Configuration>()) {
    const bool listed = is_switch(field) ? touches(given, field) : is_listed(field, *configuration);
    if (listed) setup.settings.push_back({&field, configuration});
    if (is_switch(field)) setup.switches.push_back({&field, configuration});
  }
  return setup;
}

void Reader::add_model(Setup& setup, const Configuration& configuration) {
  if (configuration.layers)
    fail("{} goes with {}; a model's layers come from its config", option_text("layers"),
         option_text("linear"));
  const model::Scheme weights = configuration.weights;
  const model::Model& model =
      once(models_, name(weights), [&] { return model::load_model(source_, weights); });
  setup.subject = model.name;
  setup.planner = [&model](const Configuration& what_if, int64_t most_layers) {
    return plan_decode_step(model, what_if.workload, *what_if.switches, most_layers);
  };
}

void Reader::add_engine(const Hardware& card, const Edit& given, Configuration& configuration) {
  const Engine& engine =
      once(engines_, configuration.engine, [&] { return model::load_engine(configuration.engine); });
  configuration.engine = engine.name;
  configuration.switches = engine;
  for (const Setting& setting : given) {
    if (is_switch(*setting.field)) setting.field->copy(setting.holder.get(), &configuration);
  }
  if (configuration.switches->mxfp8 == model::Mxfp8::automatic) {
    configuration.switches.set(&Engine::mxfp8, card.mx ? model::Mxfp8::dot_scaled : model::Mxfp8::emulate);
  }
}

}  // namespace mxref::sim
