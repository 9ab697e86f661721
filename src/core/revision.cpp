#include "core/revision.h"

namespace rushlight {

const char* source_revision() { return RUSHLIGHT_REVISION; }

}  // namespace rushlight
