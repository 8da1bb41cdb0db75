/* What every program asks of the compiler. */

#define INLINE static __always_inline __attribute__((unused))
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define SECOND 1000000000ULL

/* Hides a value from the optimiser, which would drop a bound that the verifier needs. */
#define opaque(value) asm volatile("" : "+r"(value))
/* LLVM 14 cannot return the old value of an atomic add, but can of a subtraction. */
#define fetch_and_increment(counter) __sync_fetch_and_sub(counter, -1)
#define fresh(place) (*(volatile typeof(place) *)&(place))

/* Whether a text whose first eight bytes are `start` begins with a literal of up to that many. */
#define LETTER(literal, at) ((u64)literal "\0\0\0\0\0\0\0"[at] << 8 * (at))
#define begins_with(start, literal)                                                                \
    (((start) << 8 * (9 - sizeof literal) >> 8 * (9 - sizeof literal)) ==                          \
     (LETTER(literal, 0) | LETTER(literal, 1) | LETTER(literal, 2) | LETTER(literal, 3) |          \
      LETTER(literal, 4) | LETTER(literal, 5) | LETTER(literal, 6) | LETTER(literal, 7)))

INLINE u64 mix(u64 hash, u64 value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}
