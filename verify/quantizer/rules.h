// How a quantizer got from a tile's largest magnitude to its scale.
#pragma once

#include "verify/quantizer/finding.h"
#include "verify/quantizer/reach.h"

namespace mxref::verify::quantizer {

// The known rules that give `scales`. With `asked`, only that one is sound.
Finding judge_scales(const Tiles& tiles, const Scales& scales, std::optional<ScaleRule> asked,
                     Seen seen = Seen::given);

// Where no known rule gives `scales`: the rule with another limit than the format's, or a known rule on
// another maximum than the tile's, that does.
std::optional<Finding> solve_rule(const Tiles& tiles, const Scales& scales, std::optional<ScaleRule> asked,
                                  Seen seen = Seen::given);

// The scales of each known rule, once, with those of `asked` first. Among the limits is the largest code in
// use.
std::vector<Scales> scales_of_rules(const Tiles& tiles, std::optional<ScaleRule> asked);

}  // namespace mxref::verify::quantizer
