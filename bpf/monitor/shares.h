/* Each program's and each user's share of the ring and the tables. The maps are pinned under a hash
 * of this. */

#include "monitor/monitor.h"

#define EVERY_USER 0xffffffff
#define MAX_SENDERS 8192

/* Each kind has a budget of its own, and only the last two may use the ring's last quarter. */
enum record_kind { ORDINARY_RECORD, FILE_RECORD, GRAVE_RECORD, EXEC_RECORD, RECORD_KINDS };

/* With a profile of 0, it is the user. */
struct sender {
    u32 profile;
    u32 user;
};

struct ring_share {
    u64 due[RECORD_KINDS];
    u64 lost;
};

enum shared_table { TABLE_OF_NAMES, TABLE_OF_PROFILES, TABLE_OF_TILES, SHARED_TABLES };

/* The kernel only adds to these. The daemon, which removes entries, counts them anew. */
struct holdings {
    u64 entries[SHARED_TABLES];
};

/* For any one user but root. */
#define NAMES_A_USER (MAX_NAMES / 4)
#define PROFILES_A_USER (MAX_PROFILES / 4)
#define TILES_A_USER (MAX_EXTRA_TILES / 8)
/* The rest is kept for new programs, and for those with no more calls than a real one has. */
#define ROOM_FOR_FURTHER_NAMES (3 * MAX_NAMES / 4)
#define ROOM_FOR_FAR_TILES (MAX_EXTRA_TILES / 2)
