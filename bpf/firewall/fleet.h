/* The bans of other hosts. Each is for one scope, which is a set of protocols and ports. */

#define MAX_FLEET_BANS 500000
#define FLEET_SCOPES 32
#define FLEET_IPV6_PREFIX 64
/* `fleet_scopes` has a bit for each scope: first by protocol, then by port. */
#define FLEET_PORTS 256
