// The deepest call is in a catch block, to which no jump leads.

#include "frame.h"

void may_throw();

namespace app {
KEPT long report(long n) { FRAME(5000); return n + frame[0]; }

KEPT long guarded(long n) {
    FRAME(300);
    try {
        may_throw();
    } catch (...) {
        return AFTER(report(n));
    }
    return 0;
}
}  // namespace app
