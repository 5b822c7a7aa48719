/* standin-topology: writes a folder for STANDIN_ROOT. */
#include <stdio.h>

#include "standin.h"

int main(int count, char **arguments) {
    if (count < 3 || count > 4 || !*arguments[1]) {
        fputs("usage: standin-topology FOLDER TARGET[,TARGET...] [DRIVER_VERSION]\n", stderr);
        return 2;
    }
    return write_topology(arguments[1], arguments[2], arguments[3], true) ? 0 : 2;
}
