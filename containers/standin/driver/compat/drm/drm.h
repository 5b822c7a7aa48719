/* <linux/kfd_ioctl.h> includes this header, which Debian's kernel headers lack, only for these two. */
#include <linux/ioctl.h>
#include <linux/types.h>
