// What has been found out about a quantizer's scales, or about its codes.
#pragma once

#include "verify/quantizer.h"

namespace mxref::verify::quantizer {

using Kind = QuantizerFaultKind;

// Of misfits that a report shows.
inline constexpr size_t kExamples = 6;

// One way to make a choice, such as how ties round.
struct Behaviour {
  std::string name;
  bool sound = false;
};

struct Finding {
  std::vector<QuantizerTrait> traits;
  std::vector<QuantizerFault> faults;
  Misfits misfits;
  bool exact = true;  // False if it fits only within a bound.

  bool fits() const { return misfits.count == 0; }
  bool is_sound() const { return fits() && faults.empty(); }

  // Adds the trait of which these behaviours fit. If none of them is sound, each is a fault.
  void add_trait(Kind kind, const std::vector<Behaviour>& fitting, bool shown = true) {
    QuantizerTrait trait{.kind = std::string(name(kind)), .shown = shown};
    for (const Behaviour& behaviour : fitting)
      (behaviour.sound ? trait.fitting : trait.not_ruled_out).push_back(behaviour.name);
    trait.faulty = trait.fitting.empty() && !fitting.empty();
    if (trait.faulty) {
      trait.fitting.swap(trait.not_ruled_out);
      for (const std::string& detail : trait.fitting) faults.push_back({kind, detail});
    }
    traits.push_back(std::move(trait));
  }
};

}  // namespace mxref::verify::quantizer
