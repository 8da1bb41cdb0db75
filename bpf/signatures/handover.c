/* The maps through which the filter hands a packet to the chain. Both outlast a rule set, so either
 * program can be replaced alone. */

#include "signatures/signatures.h"

BPF_PROG_ARRAY(chain_slot, 1);
BPF_ARRAY(works, struct work, 1); /* made with one for each CPU */
