/* All the programs of footprints. They also use the monitor's maps, and some of its code. */

#include "footprints/adoption.c"
#include "footprints/calls.c"
#include "footprints/checks.c"
#include "footprints/enforcers.c"
#include "footprints/files.c"
#include "footprints/processes.c"
#include "footprints/sockets.c"
