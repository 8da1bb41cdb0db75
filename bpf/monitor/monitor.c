/* The whole system-call monitor: every file that holds one of its programs. */

#include "monitor/adoption.c"
#include "monitor/calls.c"
#include "monitor/commands.c"
#include "monitor/context.c"
#include "monitor/control.c"
#include "monitor/delay.c"
#include "monitor/libraries.c"
#include "monitor/lifecycle.c"
#include "monitor/peers.c"
#include "monitor/refusal.c"
#include "monitor/requests.c"
#include "monitor/signals.c"
