/* What the monitor notes of how a program was run. */

#define RUN_PATH_BYTES 256
#define APPLET_BYTES 32

/* By profile. The daemon takes the program's name from it. */
struct first_run {
    u8 path[RUN_PATH_BYTES]; /* as it was given to exec, so often a link */
    u8 applet[APPLET_BYTES];
    u32 in_container;
    u32 loader; /* the profile of the dynamic loader, if that was given the program */
};

/* By tid, for a thread that runs the dynamic loader as a command. */
struct loading {
    u64 file;    /* the program that it has mapped */
    u32 starter; /* the normal profile that ran the loader, if any */
    u32 is_relocated;
};
