/* The demo's program. With an argument, it writes once more than usual. */
#include <unistd.h>

int main(int count, char **arguments)
{
    static const char greeting[] = "Hello, world!\n";
    (void)arguments;
    for (int turn = 0; turn < count; turn++)
        if (write(STDOUT_FILENO, greeting, sizeof greeting - 1) < 0)
            return 1;
    return 0;
}
