// For each operator that writes to its arguments, one that returns their new values instead.
#pragma once

#include "core/op.h"

namespace rushlight::transforms {

struct PureForm {
  // Takes the same arguments, less any out= ones.
  const OpDef* op;
  // How many results come before the new values.
  int64_t own_results;
};

PureForm pure_form(const OpDef& mutating);

}  // namespace rushlight::transforms
