/* Constants that are filled in when a program is loaded. The verifier knows their values, and
 * removes the code that they switch off. */

#include "common/compiler.c"
#include "common/linking.h"

INLINE u64 parameter(u64 which)
{
    u64 value = ((u64)PARAMETER_MARK << 32) + which;
    opaque(value);
    return value;
}
